#include "base/lent_thread.hpp"

#include <utility>

namespace headrace {
namespace {

constinit thread_local LentThread* free_lent_thread = nullptr;

}  // namespace

LentThread::LentThread() noexcept { free_lent_thread = this; }

LentThread::~LentThread() {
  free_lent_thread = nullptr;
  if (job_ == nullptr) return;
  Status status;
  try {
    run_all_tiles(*job_);
  } catch (...) {
    status = Status(std::current_exception());
  }
  done_(std::move(status));
}

bool LentThread::take(TileJob& job, std::function<void(Status)>& done) noexcept {
  if (free_lent_thread == nullptr || !job.is_brief()) return false;
  LentThread& thread = *std::exchange(free_lent_thread, nullptr);
  thread.job_ = &job;
  thread.done_.swap(done);
  return true;
}

}  // namespace headrace
