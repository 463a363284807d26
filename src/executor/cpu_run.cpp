// A run on the CPU. The workers take it from stage to stage. What would keep one of them for longer
// than a tile is a step on a host thread: planning, a large copy, or a copy from or to a GPU.

#include <algorithm>
#include <optional>

#include "base/worker_pool.hpp"
#include "base/yielding.hpp"
#include "compiler/plan_cursor.hpp"
#include "executor/run_job.hpp"

namespace headrace::detail {
namespace {

std::vector<std::byte*> addresses(const std::vector<Buffer>& buffers) {
  std::vector<std::byte*> result(buffers.size());
  std::ranges::transform(buffers, result.begin(), host_address);
  return result;
}

class CpuRun final : public RunJob, TileJob {
 public:
  using RunJob::RunJob;

  Start start(driver::Queue* /*queue*/) override {
    const bool on_workers =
        has_begun() ? is_executing() : stages().bindings().plan && inputs_resident();
    return on_workers ? Start::on_workers : Start::on_host;
  }
  TileJob* tiles() override { return this; }

  void run_on_host(driver::Queue* /*queue*/, const Compute& /*compute*/) override {
    advance(Thread::host);
  }

  std::size_t next_phase() override {
    advance(Thread::worker);
    return is_executing() ? tiles_ : 0;
  }

  void run_tile(std::size_t tile) override {
    control().throw_if_stopped();
    cursor_->run_tile(tile);
  }

  bool can_run_inline() const override {
    const auto& plan = stages().bindings().plan;
    if (!plan || !plan->is_complete()) return false;
    // With one worker allowed, handing it over gains nothing unless other work competes.
    constexpr double most_tiles_alone = 20;
    const double tiles = plan->first.length_in_tiles;
    return tiles <= 1 || (tiles <= most_tiles_alone && !compute_is_busy() &&
                          worker_count(stages().context()) == 1);
  }

  std::chrono::nanoseconds expected_time() const override {
    const auto& plan = stages().bindings().plan;
    return plan ? plan->first.expected_time : std::chrono::nanoseconds();
  }

 private:
  bool inputs_resident() const {
    for (std::size_t index = 0; index < stages().bindings().inputs.size(); ++index) {
      if (!is_resident(stages().input(index), stages().context())) return false;
    }
    return true;
  }

  // The arena is taken only now, so that runs which are merely queued hold none.
  void allocate(Thread thread) override {
    const Context& context = stages().context();
    for (Buffer& input : stages().inputs()) {
      if (thread != Thread::host || is_resident(input, context)) continue;
      Buffer copy = allocate_idle(context, input.size());
      driver::copy_blocking(region_of(copy), region_of(input));
      input = std::move(copy);
    }
    const compiler::Plan& plan = stages().plan().first;
    if (plan.arena_bytes != 0) arena_ = allocate_idle(context, plan.arena_bytes);
    cursor_.emplace(plan,
                    compiler::PlanMemory{host_address(arena_), addresses(stages().inputs()),
                                         addresses(stages().outputs())},
                    steps);
  }

  // Starts the next phase, whose tiles the workers then run.
  bool execute(Thread thread) override {
    if (thread != Thread::worker) return false;
    control().throw_if_stopped();
    tiles_ = cursor_->next_phase();
    if (tiles_ == 0) release();
    return tiles_ == 0;
  }

  bool deliver(Thread thread) override {
    if (thread == Thread::worker && !stages().is_quick_to_deliver()) return false;
    stages().deliver(
        [this](const driver::Region& to, const driver::Region& from) { copy_now(to, from); });
    return true;
  }

  void copy_now(const driver::Region& to, const driver::Region& from) override {
    const bool on_host = to.host() != nullptr && from.host() != nullptr;
    const std::size_t piece = on_host ? quick_copy_bytes : from.size;
    for (std::size_t done = 0; done < from.size; done += piece) {
      control().throw_if_stopped();
      yield_to_urgent_work();
      const std::size_t size = std::min(piece, from.size - done);
      driver::copy_blocking(to.part(done, size), from.part(done, size));
    }
  }

  void release() noexcept override {
    cursor_.reset();
    arena_ = {};
  }

  Buffer arena_;
  std::optional<compiler::PlanCursor> cursor_;
  std::size_t tiles_ = 0;  // Of the current phase.
};

}  // namespace

std::shared_ptr<StreamJob> make_cpu_run(RunBindings bindings, std::shared_ptr<RunControl> control) {
  return std::make_shared<CpuRun>(std::move(bindings), std::move(control));
}

}  // namespace headrace::detail
