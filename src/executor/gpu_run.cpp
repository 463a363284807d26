// A run on a GPU. In the common case the submitter puts all of it into the queue at once. Whatever
// would block that thread sends the run to a host thread instead: building kernels, a capture, a
// shape that depends on data, a kernel of the CPU's, or memory of another device.

#include <cstring>

#include "executor/gpu/device_proof.hpp"
#include "executor/gpu/gpu_plan.hpp"
#include "executor/run_job.hpp"

namespace headrace::detail {
namespace {

using driver::Region;

bool is_plain_host_memory(const Region& region) {
  return region.memory->device->properties().kind == DeviceKind::cpu;
}

class GpuRun final : public RunJob {
 public:
  GpuRun(RunBindings bindings, std::shared_ptr<RunControl> control, const Region& arena)
      : RunJob(std::move(bindings), std::move(control)), scratch_(arena), arena_(arena) {}

  Start start(driver::Queue* queue) override {
    if (!can_issue_at_once()) return Start::on_host;
    GpuPlan& plan = *stages().bindings().plan->gpu;
    const LoadedPlan& loaded = plan.loader.loaded();
    const Captures::Choice choice = choose_capture(plan.captures);
    replay_ = choice.replay;
    capture_ = choice.capture;
    const std::size_t entries = loaded.call_count() * (steps != nullptr ? 2 : 1);
    if (capture_ || (!replay_ && entries > max_entries_at_once)) return Start::on_host;

    queue_ = queue;
    advance(Thread::submitter);
    return has_report(loaded) ? Start::issued_unchecked : Start::issued;
  }

  void run_on_host(driver::Queue* queue, const Compute& compute) override {
    queue_ = queue;
    compute_ = compute;
    advance(Thread::host);
  }

  void check_outcome() override {
    if (loaded_plan().can_fail()) {
      kernels::gpu::Failure failure;
      std::memcpy(&failure, report_.host(), sizeof failure);
      if (failure.launch != 0) loaded_plan().throw_failure(failure);
    }
    if (const Region to = reported_result(); to.size != 0)
      std::memcpy(to.host(), report_.host() + ArenaLayout::result_offset, to.size);
  }

 private:
  void allocate(Thread /*thread*/) override {
    if (arena_.memory == nullptr)
      arena_ = hold(allocate_idle(stages().context(), stages().plan().arena_bytes()));
  }

  bool execute(Thread thread) override {
    if (thread == Thread::submitter) {
      issue_stage();
      return true;
    }
    prove_device(stages().context(), queue_->priority());
    GpuPlan& plan = gpu_plan();
    plan.loader.load(queue_->priority(), [this] { return control().stopping(); });
    control().throw_if_stopped();
    if (std::exchange(capture_, false))
      replay_ = plan.captures.capture(loaded_plan(), replay_memory());
    issue_stage();
    queue_->synchronize();
    plan.is_warm = true;
    check_outcome();
    control().throw_if_stopped();
    arena_ = {};
    held_.clear();
    return true;
  }

  bool deliver(Thread thread) override {
    stages().deliver([this](const Region& to, const Region& from) { copy(to, from); });
    if (thread == Thread::host) queue_->synchronize();
    return true;
  }

  void copy_now(const Region& to, const Region& from) override { driver::copy_blocking(to, from); }

  void release() noexcept override {
    replay_.reset();
    capture_ = false;
    held_.clear();
    arena_ = scratch_;
    is_first_try_ = false;
  }

  GpuPlan& gpu_plan() const { return *stages().plan().gpu; }
  const LoadedPlan& loaded_plan() const { return gpu_plan().loader.loaded(); }

  Region hold(Buffer buffer) { return region_of(held_.emplace_back(std::move(buffer))); }

  // The host's memory for the result that is part of the report. Empty if none is.
  Region reported_result() const {
    const std::vector<RunBindings::Result>& results = stages().bindings().results;
    if (results.empty() || !results.front().reported) return {};
    return region_of(TensorState::of(results.front().tensor).buffer());
  }

  bool has_report(const LoadedPlan& loaded) const {
    return loaded.can_fail() || reported_result().size != 0;
  }

  void point_at_report(std::vector<Region>& outputs) const {
    if (const std::size_t bytes = reported_result().size; bytes != 0)
      outputs.front() = gpu_plan().layout.report_in(arena_).part(ArenaLayout::result_offset, bytes);
  }

  Captures::Choice choose_capture(Captures& captures) const {
    if (captures.inputs_in_place().empty()) return captures.choose({&arena_, 1});
    std::vector site{arena_};
    for (const std::size_t index : captures.inputs_in_place())
      site.push_back(region_of(stages().input(index)));
    return captures.choose(site);
  }

  bool can_issue_at_once() const {
    const RunBindings& bindings = stages().bindings();
    if (!is_first_try_ || arena_.memory == nullptr) return false;
    if (!bindings.plan || !bindings.plan->is_complete() || !bindings.plan->gpu->is_warm)
      return false;
    const LoadedPlan& loaded = bindings.plan->gpu->loader.loaded();
    // Assignments are committed at once, so the run must be sure to succeed.
    if (loaded.falls_back() || (loaded.can_fail() && !bindings.assigned.empty())) return false;
    for (std::size_t index = 0; index < bindings.inputs.size(); ++index) {
      const Buffer input = stages().input(index);
      if (is_resident(input, bindings.context)) continue;
      if (bindings.inputs[index].cell || !is_queueable(region_of(input))) return false;
    }
    return stages().destinations_resident();
  }

  bool is_queueable(const Region& source) const {
    const std::shared_ptr<driver::Device>& device = device_of(stages().context());
    const auto is_cuda = [](const driver::Device& each) {
      return each.properties().kind == DeviceKind::cuda;
    };
    return is_plain_host_memory(source) || source.memory->device == device ||
           (is_cuda(*source.memory->device) && is_cuda(*device));
  }

  // No queue writes plain host memory in the background, so by now that holds what the run is to
  // read, and can be staged here.
  void copy(const Region& to, Region from) {
    if (from.size == 0) return;
    if (is_plain_host_memory(from)) {
      const Region staging = hold(allocate_idle_pinned(stages().context(), from.size));
      std::memcpy(staging.host(), from.host(), from.size);
      from = staging;
    }
    if (queue_->try_copy(to, from)) return;
    queue_->synchronize();
    driver::copy_blocking(to, from);
  }

  void issue_stage() {
    replay_ ? replay_stage() : launch_stage();
    if (!has_report(loaded_plan())) return;
    const std::size_t bytes = ArenaLayout::result_offset + reported_result().size;
    report_ = hold(allocate_idle_pinned(stages().context(), bytes));
    copy(report_, gpu_plan().layout.report_in(arena_).part(0, bytes));
  }

  void launch_stage() {
    GpuMemory memory = gpu_plan().layout.memory_in(arena_);
    for (Buffer& input : stages().inputs()) {
      if (!is_resident(input, stages().context())) {
        // The copy takes the input's place, so that later stages find it on the device.
        const Region source = hold(input);
        input = allocate_idle(stages().context(), input.size());
        const Region place = region_of(input);
        // Nothing queued uses the new memory, so the host may write it where it can reach it.
        const bool in_place = place.host() != nullptr && is_plain_host_memory(source);
        in_place ? driver::copy_blocking(place, source) : copy(place, source);
      }
      memory.inputs.push_back(region_of(input));
    }
    for (const Buffer& output : stages().outputs()) memory.outputs.push_back(region_of(output));
    point_at_report(memory.outputs);
    loaded_plan().issue(*queue_, memory, compute_, steps);
  }

  // A capture has its addresses built in, so outputs and most inputs pass through the arena.
  GpuMemory replay_memory() const {
    GpuMemory memory = gpu_plan().layout.staged_memory_in(arena_);
    for (const std::size_t index : gpu_plan().captures.inputs_in_place())
      memory.inputs[index] = region_of(stages().input(index));
    point_at_report(memory.outputs);
    return memory;
  }

  void replay_stage() {
    const GpuMemory staging = gpu_plan().layout.staged_memory_in(arena_);
    stage_inputs(staging.inputs);
    queue_->replay(*replay_);
    if (steps != nullptr) steps->count(loaded_plan().total_work());
    for (std::size_t index = reported_result().size != 0 ? 1 : 0; index < staging.outputs.size();
         ++index)
      copy(region_of(stages().outputs()[index]), staging.outputs[index]);
  }

  // Neighbouring inputs that lie on the host go up in one copy.
  void stage_inputs(std::span<const Region> areas) {
    const auto source = [this](std::size_t index) { return region_of(stages().inputs()[index]); };
    for (std::size_t first = 0, end = 0; first < areas.size(); first = end) {
      end = first + 1;
      if (areas[first].size == 0) continue;
      if (!is_plain_host_memory(source(first))) {
        copy(areas[first], source(first));
        continue;
      }
      while (end < areas.size() && (areas[end].size == 0 || is_plain_host_memory(source(end))))
        ++end;
      const Region& last = areas[end - 1];
      const Region all = areas[first].part(0, last.offset + last.size - areas[first].offset);
      const Region pinned = hold(allocate_idle_pinned(stages().context(), all.size));
      for (std::size_t index = first; index < end; ++index) {
        if (const Region& area = areas[index]; area.size != 0)
          std::memcpy(pinned.host() + (area.offset - all.offset), source(index).host(), area.size);
      }
      copy(all, pinned);
    }
  }

  driver::Queue* queue_ = nullptr;
  Compute compute_;       // Only on a host thread.
  const Region scratch_;  // The first stage's arena, if it was taken when the run was submitted.
  Region arena_;
  Region report_;  // The host's copy.
  std::shared_ptr<const driver::Replay> replay_;
  bool capture_ = false;
  bool is_first_try_ = true;
  std::vector<Buffer> held_;  // What the queue uses besides the stage's inputs and outputs.
};

}  // namespace

std::shared_ptr<StreamJob> make_gpu_run(RunBindings bindings, std::shared_ptr<RunControl> control,
                                        const Region& arena) {
  return std::make_shared<GpuRun>(std::move(bindings), std::move(control), arena);
}

}  // namespace headrace::detail
