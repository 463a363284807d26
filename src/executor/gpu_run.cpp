// A run on a GPU. In the common case the submitter puts all of it into the queue at once. Whatever
// would block that thread sends the run to a host thread instead: building kernels, a capture, a
// shape that depends on data, a kernel of the CPU's, or memory of another device.

#include "executor/gpu_run.hpp"

#include <cstring>
#include <optional>

#include "executor/gpu/gpu_plan.hpp"

namespace headrace::detail {
namespace {

using compiler::GpuPlan;
using driver::Region;

bool is_plain_host_memory(const Region& region) {
  return region.memory->device->properties().kind == DeviceKind::cpu;
}

class GpuRun final : public StreamJob {
 public:
  GpuRun(RunBindings bindings, std::shared_ptr<RunControl> control, const Region& arena)
      : stages_(std::move(bindings)),
        control_(std::move(control)),
        scratch_(arena),
        arena_(arena) {}

  Start start(driver::Queue* queue) override {
    if (!can_issue_at_once()) return Start::on_host;
    GpuPlan& plan = *stages_->bindings().plan->on_device;
    const GpuPlan::Choice choice = plan.choose(arena_);
    replay_ = choice.replay;
    capture_ = choice.capture;
    const std::size_t entries = plan.launch_count() * (steps != nullptr ? 2 : 1);
    if (capture_ || (!replay_ && entries > GpuPlan::max_entries_at_once)) return Start::on_host;

    control_->begin();
    stages_->enter_first();
    issue_stage(*queue, nullptr);
    deliver(*queue);
    if (plan.can_fail()) return Start::issued_in_doubt;
    // Later runs come after this one on the device, so they may take the new values already.
    stages_->commit();
    return Start::issued;
  }

  void run_on_host(driver::Queue* queue, const Compute& compute) override {
    control_->throw_if_due_to_stop();
    stages_->fetch_variables();
    for (stages_->enter_first();; stages_->enter_next(Thread::host, driver::copy_blocking)) {
      if (arena_.memory == nullptr) {
        arena_ = hold(allocate_idle(stages_->context(), device_plan().arena_bytes()));
      }
      took_memory();
      control_->begin();
      device_plan().load(queue->priority(), [this] { return control_->stopping(); });
      control_->throw_if_stopped();
      if (std::exchange(capture_, false)) replay_ = device_plan().capture(arena_);
      issue_stage(*queue, &compute);
      queue->synchronize();
      device_plan().note_warm();
      if (device_plan().can_fail()) check_outcome();
      if (!stages_->has_next()) break;
      arena_ = {};
      held_.clear();
    }
    control_->throw_if_stopped();
    deliver(*queue);
    queue->synchronize();
    stages_->commit();
  }

  void check_outcome() override {
    kernels::gpu::Failure failure;
    std::memcpy(&failure, failure_copy_.host(), sizeof failure);
    if (failure.launch != 0) device_plan().throw_failure(failure);
  }

  bool rewind() override {
    replay_.reset();
    capture_ = false;
    held_.clear();
    stages_->rewind();
    arena_ = scratch_;
    was_rewound_ = true;
    return true;
  }

  void finish(const Status& /*status*/) noexcept override {
    replay_.reset();
    held_.clear();
    stages_.reset();
    control_.reset();
  }

 private:
  GpuPlan& device_plan() const { return *stages_->plan().on_device; }

  Region hold(Buffer buffer) { return region_of(held_.emplace_back(std::move(buffer))); }

  bool can_issue_at_once() const {
    const RunBindings& bindings = stages_->bindings();
    if (was_rewound_ || arena_.memory == nullptr) return false;
    if (!bindings.plan || !bindings.plan->on_device->is_prompt()) return false;
    // Whether variables take their new values cannot be left in doubt.
    if (bindings.plan->on_device->can_fail() && !bindings.assigned.empty()) return false;
    for (std::size_t index = 0; index < bindings.inputs.size(); ++index) {
      const Buffer input = stages_->input(index);
      if (is_resident(input, bindings.context)) continue;
      if (bindings.inputs[index].cell || !is_queueable(region_of(input))) return false;
    }
    return stages_->destinations_resident();
  }

  bool is_queueable(const Region& source) const {
    const std::shared_ptr<driver::Device>& device = device_of(stages_->context());
    const auto is_cuda = [](const driver::Device& each) {
      return each.properties().kind == DeviceKind::cuda;
    };
    return is_plain_host_memory(source) || source.memory->device == device ||
           (is_cuda(*source.memory->device) && is_cuda(*device));
  }

  // No queue writes plain host memory in the background, so by now that holds what the run is to
  // read, and can be staged here.
  void copy(driver::Queue& queue, const Region& to, Region from) {
    if (from.size == 0) return;
    if (is_plain_host_memory(from)) {
      const Region staging = hold(allocate_idle_pinned(stages_->context(), from.size));
      std::memcpy(staging.host(), from.host(), from.size);
      from = staging;
    }
    if (queue.try_copy(to, from)) return;
    queue.synchronize();
    driver::copy_blocking(to, from);
  }

  void issue_stage(driver::Queue& queue, const Compute* compute) {
    const GpuPlan& plan = device_plan();
    replay_ ? replay_stage(queue) : launch_stage(queue, compute);
    if (!plan.can_fail()) return;
    failure_copy_ = hold(allocate_idle_pinned(stages_->context(), sizeof(kernels::gpu::Failure)));
    copy(queue, failure_copy_, plan.failure_in(arena_));
  }

  void launch_stage(driver::Queue& queue, const Compute* compute) {
    compiler::GpuMemory memory{.arena = arena_};
    for (const Buffer& input : stages_->inputs()) {
      const bool resident = is_resident(input, stages_->context());
      memory.inputs.push_back(resident ? region_of(input)
                                       : hold(allocate_idle(stages_->context(), input.size())));
      if (!resident) copy(queue, memory.inputs.back(), region_of(input));
    }
    for (const Buffer& output : stages_->outputs()) memory.outputs.push_back(region_of(output));
    device_plan().issue(queue, memory, compute, steps);
  }

  // A capture has its addresses built in, so inputs and outputs pass through the arena.
  void replay_stage(driver::Queue& queue) {
    const compiler::GpuMemory slots = device_plan().slots_in(arena_);
    for (std::size_t index = 0; index < slots.inputs.size(); ++index) {
      if (slots.inputs[index].size == 0) continue;
      copy(queue, slots.inputs[index], region_of(stages_->inputs()[index]));
    }
    queue.replay(*replay_);
    if (steps != nullptr) steps->count(device_plan().total_work());
    for (std::size_t index = 0; index < slots.outputs.size(); ++index) {
      copy(queue, region_of(stages_->outputs()[index]), slots.outputs[index]);
    }
  }

  void deliver(driver::Queue& queue) {
    stages_->deliver([&](const Region& to, const Region& from) { copy(queue, to, from); });
  }

  std::optional<RunStages> stages_;
  std::shared_ptr<RunControl> control_;
  const Region scratch_;  // The first stage's arena, if it was taken when the run was submitted.
  Region arena_;
  Region failure_copy_;
  std::shared_ptr<const driver::Replay> replay_;
  bool capture_ = false;
  bool was_rewound_ = false;
  std::vector<Buffer> held_;  // What the queue uses besides the stage's inputs and outputs.
};

}  // namespace

std::shared_ptr<StreamJob> make_gpu_run(RunBindings bindings, std::shared_ptr<RunControl> control,
                                        const Region& arena) {
  return std::make_shared<GpuRun>(std::move(bindings), std::move(control), arena);
}

}  // namespace headrace::detail
