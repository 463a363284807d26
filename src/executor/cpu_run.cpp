// A run on the CPU. The workers take it from stage to stage. What would keep one of them for longer
// than a tile is a step on a host thread: planning, a large copy, or a copy from or to a GPU.

#include "executor/cpu_run.hpp"

#include <algorithm>
#include <optional>

#include "base/yielding.hpp"
#include "compiler/plan_cursor.hpp"

namespace headrace::detail {
namespace {

std::vector<std::byte*> addresses(const std::vector<Buffer>& buffers) {
  std::vector<std::byte*> result(buffers.size());
  std::ranges::transform(buffers, result.begin(), host_address);
  return result;
}

class CpuRun final : public StreamJob, TileJob {
 public:
  CpuRun(RunBindings bindings, std::shared_ptr<RunControl> control)
      : stages_(std::move(bindings)), control_(std::move(control)) {}

  Start start(driver::Queue* /*queue*/) override {
    if (next_ == Next::first_stage) needs_host_ = !stages_->bindings().plan || !inputs_resident();
    return needs_host_ ? Start::on_host : Start::on_workers;
  }
  TileJob* tiles() override { return this; }
  bool has_more() const override { return next_ != Next::nothing; }

  void run_on_host(driver::Queue* /*queue*/, const Compute& /*compute*/) override {
    advance(Thread::host);
    needs_host_ = false;
  }

  std::size_t next_phase() override {
    while (next_ != Next::nothing) {
      if (next_ == Next::tiles) {
        control_->throw_if_stopped();
        if (const std::size_t tiles = cursor_->next_phase()) return tiles;
        drop_arena();
        next_ = stages_->has_next() ? Next::stage : Next::delivery;
      }
      needs_host_ = !advance(Thread::worker);
      if (needs_host_) break;
    }
    return 0;
  }

  void run_tile(std::size_t tile) override {
    control_->throw_if_stopped();
    cursor_->run_tile(tile);
  }

  bool is_brief() const override {
    const auto& plan = stages_->bindings().plan;
    return plan && plan->brief && !plan->rest;
  }

  std::chrono::nanoseconds expected_time() const override {
    const auto& plan = stages_->bindings().plan;
    return plan ? plan->expected_time : std::chrono::nanoseconds();
  }

  bool rewind() override {
    drop_arena();
    stages_->rewind();
    next_ = Next::first_stage;
    return true;
  }

  void finish(const Status& status) noexcept override {
    if (status.ok()) stages_->commit();
    // Whoever sees the run end must also see its memory back in the pool.
    drop_arena();
    stages_.reset();
    control_.reset();
  }

 private:
  enum class Next { first_stage, tiles, stage, delivery, nothing };

  bool inputs_resident() const {
    for (std::size_t index = 0; index < stages_->bindings().inputs.size(); ++index) {
      if (!is_resident(stages_->input(index), stages_->context())) return false;
    }
    return true;
  }

  // Does what comes between tiles. False if that is too long for a worker, and so is left undone.
  bool advance(Thread thread) {
    const auto copy = [this](const driver::Region& to, const driver::Region& from) {
      copy_stoppably(to, from);
    };
    if (next_ == Next::first_stage) {
      enter_first(thread);
    } else if (next_ == Next::stage) {
      if (!stages_->enter_next(thread, copy)) return false;
      start_stage();
    } else {
      if (thread == Thread::worker && !stages_->is_quick_to_deliver()) return false;
      stages_->deliver(copy);
      next_ = Next::nothing;
    }
    return true;
  }

  void enter_first(Thread thread) {
    control_->throw_if_due_to_stop();
    if (thread == Thread::host) stages_->fetch_variables();
    stages_->enter_first();
    for (Buffer& input : stages_->inputs()) {
      if (thread == Thread::worker || is_resident(input, stages_->context())) continue;
      Buffer copy = allocate_idle(stages_->context(), input.size());
      driver::copy_blocking(region_of(copy), region_of(input));
      input = std::move(copy);
    }
    start_stage();
    took_memory();
    control_->begin();
  }

  // The arena is taken only now, so that runs which are merely queued hold none.
  void start_stage() {
    const compiler::Plan& plan = stages_->plan();
    if (plan.arena_bytes != 0) arena_ = allocate_idle(stages_->context(), plan.arena_bytes);
    cursor_.emplace(plan,
                    compiler::PlanMemory{host_address(arena_), addresses(stages_->inputs()),
                                         addresses(stages_->outputs())},
                    steps);
    next_ = Next::tiles;
  }

  void drop_arena() {
    cursor_.reset();
    arena_ = {};
  }

  void copy_stoppably(const driver::Region& to, const driver::Region& from) const {
    const bool on_host = to.host() != nullptr && from.host() != nullptr;
    const std::size_t piece = on_host ? quick_copy_bytes : from.size;
    for (std::size_t done = 0; done < from.size; done += piece) {
      control_->throw_if_stopped();
      yield_to_urgent_work();
      const std::size_t size = std::min(piece, from.size - done);
      driver::copy_blocking({to.memory, to.offset + done, size},
                            {from.memory, from.offset + done, size});
    }
  }

  std::optional<RunStages> stages_;
  std::shared_ptr<RunControl> control_;
  Buffer arena_;
  std::optional<compiler::PlanCursor> cursor_;
  Next next_ = Next::first_stage;
  bool needs_host_ = false;
};

}  // namespace

std::shared_ptr<StreamJob> make_cpu_run(RunBindings bindings, std::shared_ptr<RunControl> control) {
  return std::make_shared<CpuRun>(std::move(bindings), std::move(control));
}

}  // namespace headrace::detail
