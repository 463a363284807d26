#include "compiler/run/cpu_run.hpp"

#include <algorithm>
#include <optional>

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

  // Copies from and to a GPU block, which a worker must not.
  Start start(driver::Queue* /*queue*/) override {
    for (std::size_t index = 0; index < stages_->bindings().inputs.size(); ++index) {
      if (!is_resident(stages_->input(index), stages_->context())) return Start::on_host;
    }
    return stages_->destinations_resident() ? Start::on_workers : Start::on_host;
  }

  TileJob* tiles() override { return this; }

  void run_on_host(driver::Queue* /*queue*/, const Compute& compute) override {
    on_host_ = true;
    control_->begin();
    stages_->fetch_variables();
    stages_->enter_first();
    for (Buffer& input : stages_->inputs()) {
      if (is_resident(input, stages_->context())) continue;
      Buffer copy = allocate_idle(stages_->context(), input.size());
      driver::copy_blocking(region_of(copy), region_of(input));
      input = std::move(copy);
    }
    start_stage();
    compute(*this);
    stages_->deliver(driver::copy_blocking);
  }

  std::size_t next_phase() override {
    if (!cursor_) {
      control_->begin();
      stages_->enter_first();
      start_stage();
    }
    while (true) {
      control_->throw_if_stopped();
      if (const std::size_t tiles = cursor_->next_phase()) return tiles;
      if (!stages_->has_next()) break;
      cursor_.reset();
      arena_ = {};
      stages_->enter_next();
      start_stage();
    }
    if (!on_host_) stages_->deliver(driver::copy_blocking);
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

  void finish(const Status& status) noexcept override {
    if (status.ok()) stages_->commit();
    // Whoever sees the run end must also see its memory back in the pool.
    cursor_.reset();
    arena_ = {};
    stages_.reset();
    control_.reset();
  }

 private:
  // The arena is taken only now, so that runs which are merely queued hold none.
  void start_stage() {
    const compiler::Plan& plan = stages_->plan();
    if (plan.arena_bytes != 0) arena_ = allocate_idle(stages_->context(), plan.arena_bytes);
    cursor_.emplace(plan,
                    compiler::PlanMemory{host_address(arena_), addresses(stages_->inputs()),
                                         addresses(stages_->outputs())},
                    steps);
  }

  std::optional<RunStages> stages_;
  std::shared_ptr<RunControl> control_;
  Buffer arena_;
  std::optional<compiler::PlanCursor> cursor_;
  bool on_host_ = false;
};

}  // namespace

std::shared_ptr<StreamJob> make_cpu_run(RunBindings bindings, std::shared_ptr<RunControl> control) {
  return std::make_shared<CpuRun>(std::move(bindings), std::move(control));
}

}  // namespace headrace::detail
