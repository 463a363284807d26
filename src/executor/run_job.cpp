#include "executor/run_job.hpp"

namespace headrace::detail {

void RunJob::advance(Thread thread) {
  const auto copy = [this](const driver::Region& to, const driver::Region& from) {
    copy_now(to, from);
  };
  for (;;) {
    switch (step_) {
      case Step::enter_first:
        control_->throw_if_due_to_stop();
        if (thread == Thread::host) stages_->fetch_variables();
        stages_->enter_first();
        allocate(thread);
        took_memory();
        control_->begin();
        step_ = Step::execute;
        break;
      case Step::execute:
        if (!execute(thread)) return;
        step_ = stages_->has_next() ? Step::enter_next : Step::deliver;
        break;
      case Step::enter_next:
        if (!stages_->enter_next(thread, copy)) return;
        allocate(thread);
        step_ = Step::execute;
        break;
      case Step::deliver:
        if (!deliver(thread)) return;
        // A GPU's work may still be in its queue, but later runs come after it there.
        stages_->commit();
        step_ = Step::done;
        break;
      case Step::done:
        return;
    }
  }
}

bool RunJob::rewind() {
  release();
  stages_->rewind();
  step_ = Step::enter_first;
  return true;
}

// Whoever sees the run end must also see its memory back in the pool.
void RunJob::finish(const Status& /*status*/) noexcept {
  release();
  stages_.reset();
  control_.reset();
}

}  // namespace headrace::detail
