#include "runtime/memory/memory_queue.hpp"

#include <mutex>

#include "runtime/context_state.hpp"
#include "runtime/memory/pool.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

// A job that has had to start again this often next runs alone, which bounds the work that is lost.
constexpr int most_restarts = 2;
// Under a memory limit, the caller of a job that has just ended gets this long to drop its results.
constexpr auto time_to_drop_results = std::chrono::seconds(1);
// The first in line looks at the pool this often, since a buffer may be freed under any lock, where
// no stream can be woken.
constexpr auto look_interval = std::chrono::milliseconds(1);

}  // namespace

// The jobs that a fork leaves behind never go on in the child.
std::unique_lock<SpinLock> MemoryQueue::lock() {
  std::unique_lock lock(lock_);
  if (std::exchange(generation_, process_generation()) != process_generation()) {
    line_.clear();
    running_ = 0;
  }
  return lock;
}

void MemoryQueue::expect_memory_back() {
  const auto guard = lock();
  results_dropped_by_ = Clock::now() + time_to_drop_results;
}

void MemoryQueue::wake_first(std::unique_lock<SpinLock> lock) {
  if (line_.empty()) return;
  const Turn& first = *line_.begin()->second;
  if (first.running_) return;
  const std::shared_ptr<StreamState> stream = first.stream_.shared_from_this();
  lock.unlock();
  stream->wake();
}

MemoryQueue::Turn::Turn(StreamState& stream, bool has_arena)
    : queue_(&stream.context().memory_queue()),
      stream_(stream),
      position_(stream.priority(), 0),
      has_arena_(has_arena) {
  ++queue_->jobs_;
}

bool MemoryQueue::Turn::is_first() const {
  return queue_->line_.empty() || queue_->line_.begin()->first >= position_;
}

bool MemoryQueue::Turn::may_try_again(std::size_t bytes_in_use) const {
  const bool has_changed = stops_seen_ != queue_->stops_ || bytes_in_use < bytes_seen_;
  if (queue_->running_ != 0) return has_changed && restarts_ < most_restarts;
  return has_changed || Clock::now() >= queue_->results_dropped_by_;
}

bool MemoryQueue::Turn::begin() {
  next_look_.cancel();
  const bool overdue = is_overdue();
  if (!overdue && !stream_.await_completed(awaited_release_)) {
    ask_again(false);
    return false;
  }
  const bool jumps_the_line = std::exchange(has_arena_, false) || overdue;
  const std::size_t bytes = has_failed_ ? stream_.context().pool().statistics().bytes_in_use : 0;
  auto lock = queue_->lock();
  if (position_.second == 0) position_.second = ++queue_->arrivals_;
  const bool first = is_first();
  if (jumps_the_line || (first && (!has_failed_ || may_try_again(bytes)))) {
    running_ = true;
    ++queue_->running_;
    stops_seen_ = queue_->stops_;
    if (has_failed_) bytes_seen_ = bytes;
    awaited_results_ = has_failed_ && Clock::now() >= queue_->results_dropped_by_;
    return true;
  }
  queue_->line_.emplace(position_, this);
  in_line_ = true;
  lock.unlock();
  ask_again(first);
  return false;
}

void MemoryQueue::Turn::start_patience() {
  const Timeout limit = stream_.context().options().allocation_wait;
  if (limit.limited() && !gives_up_at_) gives_up_at_ = limit.deadline();
}

void MemoryQueue::Turn::ask_again(bool soon) {
  start_patience();
  const auto due = soon ? Clock::now() + look_interval : gives_up_at_;
  if (due) next_look_ = call_at(*due, stream_.waker());
}

// A job that runs alone keeps its place, and with it the others out.
void MemoryQueue::Turn::took_memory() {
  has_memory_ = true;
  if (!in_line_ || restarts_ >= most_restarts) return;
  auto lock = queue_->lock();
  leave_line();
  queue_->wake_first(std::move(lock));
}

bool MemoryQueue::Turn::wait_for_room() {
  start_patience();
  if (is_overdue()) return false;
  if (wait_for_others()) return true;
  awaited_release_ = stream_.context().pool().next_release(*stream_.progress());
  return awaited_release_.progress != nullptr;
}

bool MemoryQueue::Turn::wait_for_others() {
  auto lock = queue_->lock();
  const bool was_alone = queue_->running_ == 1 && stops_seen_ == queue_->stops_;
  // A GPU's job may have taken memory ahead of its turn since this try began.
  const bool expects_memory = awaited_results_ ? Clock::now() < queue_->results_dropped_by_
                                               : queue_->results_dropped_by_ != Clock::time_point();
  const bool waits = !was_alone || expects_memory;
  if (waits) queue_->line_.emplace(position_, this);
  waits ? void(in_line_ = true) : leave_line();
  stop_running();
  ++stops_seen_;
  has_failed_ = true;
  restarts_ += std::exchange(has_memory_, false) ? 1 : 0;
  queue_->wake_first(std::move(lock));
  return waits;
}

void MemoryQueue::Turn::end(bool left_results) noexcept {
  if (queue_ == nullptr) return;
  next_look_.cancel();
  --queue_->jobs_;
  if (running_ || in_line_) {
    auto lock = queue_->lock();
    if (left_results && stream_.context().options().memory_limit != 0)
      queue_->results_dropped_by_ = Clock::now() + time_to_drop_results;
    leave_line();
    stop_running();
    queue_->wake_first(std::move(lock));
  }
  queue_ = nullptr;
}

void MemoryQueue::Turn::leave_line() {
  if (std::exchange(in_line_, false)) queue_->line_.erase(position_);
}

void MemoryQueue::Turn::stop_running() {
  if (!std::exchange(running_, false)) return;
  --queue_->running_;
  ++queue_->stops_;
}

}  // namespace headrace::detail
