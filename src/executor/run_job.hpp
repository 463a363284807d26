#pragma once

#include <memory>
#include <optional>

#include "executor/run_control.hpp"
#include "executor/run_stages.hpp"
#include "runtime/job.hpp"

namespace headrace::detail {

/// A run as a stream job. `advance` is the run loop of every device: it enters each stage, executes
/// it, delivers the results and commits the assignments. A subclass does the device's part.
class RunJob : public StreamJob {
 public:
  RunJob(RunBindings bindings, std::shared_ptr<RunControl> control)
      : stages_(std::move(bindings)), control_(std::move(control)) {}

  bool has_more() const final { return step_ != Step::done; }
  bool rewind() final;
  void finish(const Status& status) noexcept final;

 protected:
  /// Goes on until the run is done, or until the next step needs another kind of thread.
  void advance(Thread thread);

  bool has_begun() const { return step_ != Step::enter_first; }
  bool is_executing() const { return step_ == Step::execute; }
  RunStages& stages() { return *stages_; }
  const RunStages& stages() const { return *stages_; }
  RunControl& control() const { return *control_; }

 private:
  enum class Step { enter_first, execute, enter_next, deliver, done };

  /// Takes the memory that the current stage needs besides its outputs.
  virtual void allocate(Thread thread) = 0;
  /// Runs the current stage's launches. False if it must be called again.
  virtual bool execute(Thread thread) = 0;
  /// Calls `RunStages::deliver`. False, with nothing done, if that needs a host thread.
  virtual bool deliver(Thread thread) = 0;
  /// Copies between stages. The bytes have arrived when it returns.
  virtual void copy_now(const driver::Region& to, const driver::Region& from) = 0;
  /// Gives back all the memory that the subclass holds.
  virtual void release() noexcept = 0;

  std::optional<RunStages> stages_;
  std::shared_ptr<RunControl> control_;
  Step step_ = Step::enter_first;
};

/// The job that runs the plans on the compute workers.
std::shared_ptr<StreamJob> make_cpu_run(RunBindings bindings, std::shared_ptr<RunControl> control);
/// The job that gives the plans to a GPU's queue. `arena` is the job's scratch, for the first plan;
/// it has no memory if that plan is not known yet.
std::shared_ptr<StreamJob> make_gpu_run(RunBindings bindings, std::shared_ptr<RunControl> control,
                                        const driver::Region& arena);

}  // namespace headrace::detail
