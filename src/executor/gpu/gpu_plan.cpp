#include "executor/gpu/gpu_plan.hpp"

#include <algorithm>
#include <numeric>

#include "base/division.hpp"
#include "base/log.hpp"
#include "executor/gpu/choose_kernels.hpp"
#include "kernels/cpu/kernel_run.hpp"

namespace headrace::compiler {
namespace {

using driver::Region;
using kernels::gpu::Failure;

constexpr std::size_t slot_alignment = 256;
// A replay saves most of the cost of each launch, but adds a copy for each input and output. A GPU
// copies about this much in the time that one launch takes the host.
constexpr std::size_t copied_bytes_per_launch = std::size_t{1} << 20;
constexpr std::size_t least_saved_calls = 3;

Region part(const Region& whole, std::size_t offset, std::size_t size) {
  return {whole.memory, whole.offset + offset, size};
}

// One kernel of the CPU's, over copies of its operands.
class KernelJob final : public TileJob {
 public:
  KernelJob(const Launch& launch, const kernels::cpu::TiledKernel& kernel,
            std::vector<void*> operands)
      : launch_(launch), workspace_(kernel.workspace_bytes()), operands_(std::move(operands)) {
    if (workspace_.size() != 0) operands_.push_back(workspace_.data());
    run_.start(kernel, operands_.data());
  }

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
  const Blob workspace_;
  std::vector<void*> operands_;
  kernels::cpu::KernelRun run_;
};

}  // namespace

GpuPlan::GpuPlan(const Plan& plan, std::shared_ptr<GpuResources> resources, const Options& options)
    : plan_(plan), resources_(std::move(resources)), options_(options) {
  for (const Launch& launch : plan.launches) {
    if (launch.kernel.runs_on_host()) {
      falls_back_ = true;
    } else if (launch.kernel.gpu().emitted->can_fail) {
      can_fail_ = true;
    }
  }
  reserve(plan.arena_bytes);
  failure_offset_ = reserve(sizeof(Failure));
  if (!options.replay || !may_gain_from_replay()) return;
  replays_ = true;
  for (const std::size_t bytes : plan.input_bytes) slot_offsets_.push_back(reserve(bytes));
  for (const ir::Type& type : plan.outputs) slot_offsets_.push_back(reserve(type.bytes()));
}

// At best all its launches become one call. A library's products each stay one, but which launches
// are such is known only once the plan is loaded.
bool GpuPlan::may_gain_from_replay() const {
  return resources_->device().can_replay() && !falls_back_ && !plan_.rest &&
         !plan_.launches.empty() && outweighs_copies(plan_.launches.size() - 1);
}

bool GpuPlan::outweighs_copies(std::size_t saved_calls) const {
  std::size_t bytes = std::reduce(plan_.input_bytes.begin(), plan_.input_bytes.end());
  for (const ir::Type& type : plan_.outputs) bytes += type.bytes();
  return saved_calls >= least_saved_calls &&
         saved_calls + 1 >= 2 * (plan_.input_bytes.size() + plan_.outputs.size()) &&
         bytes <= (saved_calls + 1) * copied_bytes_per_launch;
}

std::size_t GpuPlan::reserve(std::size_t bytes) {
  return std::exchange(arena_bytes_,
                       arena_bytes_ + round_up(static_cast<std::int64_t>(bytes), slot_alignment));
}

Region GpuPlan::failure_in(const Region& arena) const {
  return part(arena, failure_offset_, sizeof(Failure));
}

void GpuPlan::throw_failure(const Failure& failure) const {
  try {
    kernels::gpu::throw_failure(failure);
  } catch (const Error& error) {
    plan_.launches.at(failure.launch - 1).origin->blame(error);
  }
}

// An urgent caller chooses beside one that tunes, which gives up once the plan is loaded.
void GpuPlan::load(int priority, const std::function<bool()>& stops) {
  struct GivenUp : std::exception {};
  const auto is_needless = [&] { return loaded_ || (stops && stops()); };
  if (loaded_) return;
  std::unique_lock turn(tuning_mutex_, std::defer_lock);
  if (priority >= 0) turn.lock();
  if (is_needless()) return;
  try {
    install(choose_kernels(plan_.launches, *resources_,
                           {options_.tune, options_.shapes_vary, priority, [&] {
                              if (is_needless()) throw GivenUp();
                            }}));
  } catch (const GivenUp&) {
    log_message(LogLevel::debug, "the choice of a plan's kernels was given up");
  }
}

void GpuPlan::install(std::vector<kernels::gpu::Tuner::Choice> kernels) {
  std::unique_lock lock(load_mutex_);
  if (loaded_) return;
  std::vector<std::shared_ptr<const Blob>> needed(plan_.constants.size());
  work_.clear();
  total_work_ = {};
  for (const Launch& launch : plan_.launches) {
    work_.push_back(launch.work);
    total_work_.flops += launch.work.flops;
    total_work_.bytes += launch.work.bytes;
    if (launch.kernel.runs_on_host()) continue;
    for (const Place& place : launch.operands) {
      if (place.kind == Place::Kind::constant) needed[place.index] = plan_.constants[place.index];
    }
  }
  kernels_ = std::move(kernels);
  count_launches();
  constants_ = resources_->upload(needed);
  loaded_ = true;
  lock.unlock();
  report_fallbacks();
}

void GpuPlan::count_launches() {
  launch_count_ = 0;
  for (std::size_t index = 0; index < kernels_.size(); ++index) {
    const Launch& launch = plan_.launches[index];
    if (const auto& kernel = kernels_[index].kernel) {
      launch_count_ += kernel->launch_names().size();
      work_[index].label = label_of(launch, kernel->name());
    } else {
      if (!launch.kernel.runs_on_host()) substitutes_[index] = make_substitute(launch.kernel.gpu());
      work_[index].label = label_of(launch, cpu_kernel(index).name(), true);
      falls_back_ = true;
      replays_ = false;
    }
  }
}

const kernels::cpu::TiledKernel& GpuPlan::cpu_kernel(std::size_t index) const {
  const Launch& launch = plan_.launches[index];
  return launch.kernel.runs_on_host() ? launch.kernel.cpu() : *substitutes_.at(index).kernel;
}

void GpuPlan::report_fallbacks() const {
  const auto on_cpu = [](const auto& choice) { return !choice.kernel; };
  const std::size_t first = std::ranges::find_if(kernels_, on_cpu) - kernels_.begin();
  if (first == kernels_.size()) return;
  log_message(LogLevel::warning,
              "{} has no kernel for {} {}; the CPU runs {} of the plan's {} launches",
              resources_->device().properties().id, plan_.launches[first].origin->describe(),
              substitutes_.contains(first) ? "of which it can run a whole group"
                                           : "with these types and sizes",
              std::ranges::count_if(kernels_, on_cpu), kernels_.size());
}

PlanSummary GpuPlan::summarize() {
  load();
  PlanSummary summary{.arena_bytes = arena_bytes_, .complete = !plan_.rest};
  for (std::size_t index = 0; index < plan_.launches.size(); ++index) {
    const Launch& launch = plan_.launches[index];
    const std::optional<kernels::gpu::LoadedKernel>& kernel = kernels_[index].kernel;
    if (!kernel) {
      summary.launches.emplace_back(summary_of(launch, cpu_kernel(index).name())).falls_back = true;
      continue;
    }
    bool described = false;
    for (const std::string_view name : kernel->launch_names()) {
      const bool chief = name == kernel->name() && !std::exchange(described, true);
      summary.launches.push_back(
          chief ? summary_of(launch, name)
                : PlanSummary::Launch{std::string(name), launch.origin->describe()});
      if (chief) summary.launches.back().choice = kernels_[index].reason;
    }
  }
  return summary;
}

Region GpuPlan::region_at(const Place& place, const GpuMemory& memory) const {
  if (place.kind == Place::Kind::none || place.block_bytes == 0) return {};
  const Region& whole = place.kind == Place::Kind::constant ? constants_[place.index].region
                        : place.kind == Place::Kind::input  ? memory.inputs[place.index]
                        : place.kind == Place::Kind::output ? memory.outputs[place.index]
                                                            : memory.arena;
  return part(whole, place.offset, place.block_offset + place.block_bytes - place.offset);
}

void GpuPlan::issue(driver::Queue& queue, const GpuMemory& memory,
                    const StreamJob::Compute* compute, trace::StepTimer* steps) const {
  if (can_fail_) queue.fill(failure_in(memory.arena), 0, 4);
  std::vector<Region> operands;
  for (std::size_t index = 0; index < plan_.launches.size(); ++index) {
    if (steps != nullptr) steps->step(&work_[index]);
    if (kernels_[index].kernel) {
      issue_launch(queue, memory, index, operands);
    } else {
      queue.synchronize();
      run_on_cpu(index, memory, *compute);
    }
  }
  if (steps != nullptr) steps->step(nullptr);
}

// `operands` is only room to work in.
void GpuPlan::issue_launch(driver::Launcher& queue, const GpuMemory& memory, std::size_t index,
                           std::vector<Region>& operands) const {
  const Launch& launch = plan_.launches[index];
  operands.clear();
  Region workspace;
  for (const Place& place : launch.operands) {
    (place.role == kernels::Role::workspace ? workspace : operands.emplace_back()) =
        region_at(place, memory);
  }
  kernels_[index].kernel->issue(
      queue, {operands, workspace, failure_in(memory.arena), static_cast<int>(index) + 1});
}

// Whole blocks go to the host, the output's too, since a launch may write only part of that.
void GpuPlan::run_on_cpu(std::size_t launch_index, const GpuMemory& memory,
                         const StreamJob::Compute& compute) const {
  const Launch& launch = plan_.launches[launch_index];
  const auto block_of = [&](Place place) {
    place.offset = place.block_offset;
    return region_at(place, memory);
  };
  // A substitute needs a workspace of another size, so the job brings its own.
  const std::size_t count =
      launch.operands.size() -
      std::ranges::count(launch.operands, kernels::Role::workspace, &Place::role);
  std::vector<std::unique_ptr<Blob>> copies(count);
  std::vector<void*> operands(count);
  for (std::size_t index = 0; index < count; ++index) {
    const Place& place = launch.operands[index];
    if (place.kind == Place::Kind::constant) {
      operands[index] = plan_.constants[place.index]->data() + place.offset;
    } else if (place.kind != Place::Kind::none) {
      copies[index] = std::make_unique<Blob>(place.block_bytes);
      operands[index] = copies[index]->data() + (place.offset - place.block_offset);
      if (place.block_bytes != 0) resources_->device().read(block_of(place), copies[index]->data());
    }
  }
  if (const auto substitute = substitutes_.find(launch_index); substitute != substitutes_.end()) {
    const kernels::Slot weights = substitute->second.converted;
    for (const auto& [kernel, bytes] : substitute->second.conversions) {
      auto converted = std::make_unique<Blob>(bytes);
      std::vector<void*> slots(kernels::PackSlots::workspace);
      slots[kernels::PackSlots::weights] = operands[weights];
      slots[kernels::PackSlots::packed] = converted->data();
      KernelJob job(launch, *kernel, std::move(slots));
      compute(job);
      operands[weights] = converted->data();
      copies[weights] = std::move(converted);
    }
  }
  KernelJob job(launch, cpu_kernel(launch_index), std::move(operands));
  compute(job);
  for (std::size_t index = 0; index < count; ++index) {
    const Place& place = launch.operands[index];
    if (place.role != kernels::Role::read)
      resources_->device().write(block_of(place), copies[index]->data());
  }
}

GpuMemory GpuPlan::slots_in(const Region& arena) const {
  GpuMemory memory{.arena = arena};
  auto offset = slot_offsets_.begin();
  for (const std::size_t bytes : plan_.input_bytes)
    memory.inputs.push_back(part(arena, *offset++, bytes));
  for (const ir::Type& type : plan_.outputs)
    memory.outputs.push_back(part(arena, *offset++, type.bytes()));
  return memory;
}

std::shared_ptr<const driver::Replay> GpuPlan::capture(const Region& arena) {
  try {
    const GpuMemory memory = slots_in(arena);
    std::shared_ptr<const driver::Replay> replay =
        resources_->device().make_replay([&](driver::Launcher& launcher) {
          if (can_fail_) launcher.fill(failure_in(arena), 0, 4);
          std::vector<Region> operands;
          for (std::size_t index = 0; index < plan_.launches.size(); ++index) {
            issue_launch(launcher, memory, index, operands);
          }
        });
    const std::size_t calls = launch_count_ + (can_fail_ ? 1 : 0);
    if (replay->entries() > max_entries_at_once || !outweighs_copies(calls - replay->entries())) {
      replays_ = false;
      return nullptr;
    }
    captures_.add(arena, replay);
    return replay;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::device_lost) throw;
    replays_ = false;
    log_message(LogLevel::warning,
                "a plan could not be made a CUDA graph, and is launched kernel by kernel: {}",
                error.what());
    return nullptr;
  }
}

}  // namespace headrace::compiler
