#include "compiler/device/device_plan.hpp"

#include <algorithm>
#include <numeric>

#include "base/division.hpp"
#include "base/log.hpp"
#include "kernels/cpu/kernel_run.hpp"

namespace headrace::compiler {
namespace {

using driver::Region;
using kernels::gpu::Failure;

constexpr std::size_t slot_alignment = 256;
// A replay saves most of the cost of each launch, but adds a copy for each input and output. A GPU
// copies about this much in the time that one launch takes the host.
constexpr std::size_t copied_bytes_per_launch = std::size_t{1} << 20;
constexpr std::size_t least_replayed_launches = 4;

Region part(const Region& whole, std::size_t offset, std::size_t size) {
  return {whole.memory, whole.offset + offset, size};
}

// The library's alignment holds for every input, output and block.
bool is_aligned(const Launch& launch) {
  return std::ranges::all_of(launch.operands,
                             [](const Place& place) { return place.offset % 16 == 0; });
}

// One kernel of the CPU's, over copies of its operands.
class KernelJob final : public TileJob {
 public:
  KernelJob(const Launch& launch, std::vector<void*> operands)
      : launch_(launch), operands_(std::move(operands)) {}

  std::size_t next_phase() override { return run_.next_phase(); }
  void run_tile(std::size_t tile) override {
    try {
      run_.run_tile(tile);
    } catch (const Error& error) {
      launch_.origin->blame(error);
    }
  }

 private:
  const Launch& launch_;
  const std::vector<void*> operands_;
  kernels::cpu::KernelRun run_{*launch_.kernel, operands_.data()};
};

}  // namespace

DevicePlan::DevicePlan(const Plan& plan, std::shared_ptr<DeviceResources> resources,
                       const Options& options)
    : plan_(plan), resources_(std::move(resources)), shapes_vary_(options.shapes_vary) {
  for (const Launch& launch : plan.launches) {
    falls_back_ = falls_back_ || !launch.gpu_kernel;
    can_fail_ = can_fail_ || (launch.gpu_kernel && launch.gpu_kernel->can_fail);
  }
  reserve(plan.arena_bytes);
  failure_offset_ = reserve(sizeof(Failure));
  if (!options.replay || !is_worth_replaying()) return;
  replays_ = true;
  for (const std::size_t bytes : plan.input_bytes) slot_offsets_.push_back(reserve(bytes));
  for (const ir::Type& type : plan.outputs) slot_offsets_.push_back(reserve(type.bytes()));
}

bool DevicePlan::is_worth_replaying() const {
  if (!resources_->device().can_capture() || falls_back_ || plan_.rest) return false;
  const std::size_t launches = plan_.launches.size();
  std::size_t bytes = std::reduce(plan_.input_bytes.begin(), plan_.input_bytes.end());
  for (const ir::Type& type : plan_.outputs) bytes += type.bytes();
  return launches >= least_replayed_launches &&
         launches >= 2 * (plan_.input_bytes.size() + plan_.outputs.size()) &&
         bytes <= launches * copied_bytes_per_launch;
}

std::size_t DevicePlan::reserve(std::size_t bytes) {
  return std::exchange(arena_bytes_,
                       arena_bytes_ + round_up(static_cast<std::int64_t>(bytes), slot_alignment));
}

Region DevicePlan::failure_in(const Region& arena) const {
  return part(arena, failure_offset_, sizeof(Failure));
}

void DevicePlan::throw_failure(const Failure& failure) const {
  try {
    kernels::gpu::throw_failure(failure);
  } catch (const Error& error) {
    plan_.launches.at(failure.launch - 1).origin->blame(error);
  }
}

void DevicePlan::load() {
  std::unique_lock lock(load_mutex_);
  if (loaded_) return;
  kernels::gpu::DeviceKernels& device = resources_->kernels();
  std::vector<const kernels::gpu::Source*> sources;
  std::vector<std::shared_ptr<const Blob>> needed(plan_.constants.size());
  kernels_.clear();
  launch_count_ = 0;
  work_.clear();
  total_work_ = {};
  for (const Launch& launch : plan_.launches) {
    std::optional<kernels::gpu::LoadedKernel>& kernel = kernels_.emplace_back();
    work_.push_back(launch.work);
    total_work_.flops += launch.work.flops;
    total_work_.bytes += launch.work.bytes;
    if (!launch.gpu_kernel) continue;
    kernel.emplace(*launch.gpu_kernel, device, is_aligned(launch));
    work_.back().label = label_of(launch, kernel->name());
    kernel->list_sources(sources, shapes_vary_);
    launch_count_ += kernel->launch_names().size();
    for (const Place& place : launch.operands) {
      if (place.kind == Place::Kind::constant) needed[place.index] = plan_.constants[place.index];
    }
  }
  device.build(std::move(sources));
  for (std::optional<kernels::gpu::LoadedKernel>& kernel : kernels_) {
    if (kernel) kernel->link(device);
  }
  constants_ = resources_->upload(needed);
  loaded_ = true;
  lock.unlock();
  report_fallbacks();
}

void DevicePlan::report_fallbacks() const {
  const auto on_cpu = [](const Launch& launch) { return !launch.gpu_kernel; };
  const auto first = std::ranges::find_if(plan_.launches, on_cpu);
  if (first == plan_.launches.end()) return;
  log_message(LogLevel::warning,
              "{} has no kernel for {} with these types and sizes; the CPU runs {} of the plan's "
              "{} launches",
              resources_->device().properties().id, first->origin->describe(),
              std::ranges::count_if(plan_.launches, on_cpu), plan_.launches.size());
}

PlanSummary DevicePlan::summarize() {
  load();
  PlanSummary summary{.arena_bytes = arena_bytes_, .complete = !plan_.rest};
  for (std::size_t index = 0; index < plan_.launches.size(); ++index) {
    const Launch& launch = plan_.launches[index];
    const std::optional<kernels::gpu::LoadedKernel>& kernel = kernels_[index];
    if (!kernel) {
      summary.launches.emplace_back(summary_of(launch, launch.kernel->name())).falls_back = true;
      continue;
    }
    bool described = false;
    for (const std::string_view name : kernel->launch_names()) {
      const bool chief = name == kernel->name() && !std::exchange(described, true);
      summary.launches.push_back(
          chief ? summary_of(launch, name)
                : PlanSummary::Launch{std::string(name), launch.origin->describe()});
    }
  }
  return summary;
}

Region DevicePlan::region_at(const Place& place, const DeviceMemory& memory) const {
  if (place.kind == Place::Kind::none || place.block_bytes == 0) return {};
  const Region& whole = place.kind == Place::Kind::constant ? constants_[place.index].region
                        : place.kind == Place::Kind::input  ? memory.inputs[place.index]
                        : place.kind == Place::Kind::output ? memory.outputs[place.index]
                                                            : memory.arena;
  return part(whole, place.offset, place.block_offset + place.block_bytes - place.offset);
}

void DevicePlan::issue(driver::Queue& queue, const DeviceMemory& memory,
                       const StreamJob::Compute* compute, trace::StepTimer* steps) const {
  const Region failure = failure_in(memory.arena);
  if (can_fail_) queue.fill(failure, 0, 4);
  std::vector<Region> operands;
  for (std::size_t index = 0; index < plan_.launches.size(); ++index) {
    const Launch& launch = plan_.launches[index];
    const std::optional<kernels::gpu::LoadedKernel>& kernel = kernels_[index];
    if (steps != nullptr) steps->step(&work_[index]);
    if (!kernel) {
      queue.synchronize();
      run_on_cpu(launch, memory, *compute);
      continue;
    }
    operands.clear();
    for (const Place& place : launch.operands) operands.push_back(region_at(place, memory));
    Region workspace;
    if (launch.gpu_kernel->workspace_bytes != 0) {
      workspace = operands.back();
      operands.pop_back();
    }
    kernel->issue(queue, {operands, workspace, failure, static_cast<int>(index) + 1});
  }
  if (steps != nullptr) steps->step(nullptr);
}

// Whole blocks go to the host, the output's too, since a launch may write only part of that.
void DevicePlan::run_on_cpu(const Launch& launch, const DeviceMemory& memory,
                            const StreamJob::Compute& compute) const {
  const auto block_of = [&](Place place) {
    place.offset = place.block_offset;
    return region_at(place, memory);
  };
  const std::size_t output =
      launch.operands.size() - (launch.kernel->workspace_bytes() != 0 ? 2 : 1);
  std::vector<std::unique_ptr<Blob>> copies(launch.operands.size());
  std::vector<void*> operands(launch.operands.size());
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Place& place = launch.operands[index];
    if (place.kind == Place::Kind::constant) {
      operands[index] = plan_.constants[place.index]->data() + place.offset;
    } else if (place.kind != Place::Kind::none) {
      copies[index] = std::make_unique<Blob>(place.block_bytes);
      operands[index] = copies[index]->data() + (place.offset - place.block_offset);
      if (index <= output && place.block_bytes != 0) {
        resources_->device().read(block_of(place), copies[index]->data());
      }
    }
  }
  KernelJob job(launch, std::move(operands));
  compute(job);
  resources_->device().write(block_of(launch.operands[output]), copies[output]->data());
}

DeviceMemory DevicePlan::slots_in(const Region& arena) const {
  DeviceMemory memory{.arena = arena};
  auto offset = slot_offsets_.begin();
  for (const std::size_t bytes : plan_.input_bytes)
    memory.inputs.push_back(part(arena, *offset++, bytes));
  for (const ir::Type& type : plan_.outputs)
    memory.outputs.push_back(part(arena, *offset++, type.bytes()));
  return memory;
}

std::shared_ptr<const driver::Replay> DevicePlan::capture(const Region& arena) {
  try {
    std::shared_ptr<const driver::Replay> replay = resources_->device().capture(
        [&](driver::Queue& queue) { issue(queue, slots_in(arena), nullptr); });
    captures_.add(arena, replay);
    return replay;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::device_lost) throw;
    replays_ = false;
    log_message(LogLevel::warning,
                "a plan could not be captured, and is launched kernel by kernel: {}", error.what());
    return nullptr;
  }
}

}  // namespace headrace::compiler
