#include "runtime/memory/memory_queue.hpp"

#include <mutex>

#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

// A job that has had to start again this often next runs alone, which bounds the work that is lost.
constexpr int most_restarts = 2;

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

void MemoryQueue::wake_first(std::unique_lock<SpinLock> lock) {
  if (line_.empty()) return;
  const Turn& first = *line_.begin()->second;
  if (first.running_ || !first.may_run()) return;
  const std::shared_ptr<StreamState> stream = first.stream_.shared_from_this();
  lock.unlock();
  stream->wake();
}

MemoryQueue::Turn::Turn(MemoryQueue& queue, StreamState& stream)
    : queue_(&queue), stream_(stream), place_(stream.priority(), 0) {
  ++queue.jobs_;
}

bool MemoryQueue::Turn::may_run() const {
  const MemoryQueue& queue = *queue_;
  if (!queue.line_.empty() && queue.line_.begin()->first < place_) return false;
  if (!has_failed_ || queue.running_ == 0) return true;
  return restarts_ < most_restarts && stops_seen_ != queue.stops_;
}

bool MemoryQueue::Turn::begin(bool jumps_the_line) {
  const auto lock = queue_->lock();
  if (running_) return true;
  if (place_.second == 0) place_.second = ++queue_->arrivals_;
  if (!jumps_the_line && !may_run()) {
    queue_->line_.emplace(place_, this);
    in_line_ = true;
    return false;
  }
  running_ = true;
  ++queue_->running_;
  stops_seen_ = queue_->stops_;
  return true;
}

// A job that runs alone keeps its place, and with it the others out.
void MemoryQueue::Turn::took_memory() {
  has_memory_ = true;
  if (!in_line_ || restarts_ >= most_restarts) return;
  auto lock = queue_->lock();
  leave_line();
  queue_->wake_first(std::move(lock));
}

bool MemoryQueue::Turn::wait_for_others() {
  auto lock = queue_->lock();
  const bool was_alone = queue_->running_ == 1 && stops_seen_ == queue_->stops_;
  if (!was_alone) queue_->line_.emplace(place_, this);
  was_alone ? leave_line() : void(in_line_ = true);
  stop_running();
  ++stops_seen_;
  has_failed_ = true;
  restarts_ += std::exchange(has_memory_, false) ? 1 : 0;
  queue_->wake_first(std::move(lock));
  return !was_alone;
}

void MemoryQueue::Turn::end() noexcept {
  if (queue_ == nullptr) return;
  --queue_->jobs_;
  if (running_ || in_line_) {
    auto lock = queue_->lock();
    leave_line();
    stop_running();
    queue_->wake_first(std::move(lock));
  }
  queue_ = nullptr;
}

void MemoryQueue::Turn::leave_line() {
  if (std::exchange(in_line_, false)) queue_->line_.erase(place_);
}

void MemoryQueue::Turn::stop_running() {
  if (!std::exchange(running_, false)) return;
  --queue_->running_;
  ++queue_->stops_;
}

}  // namespace headrace::detail
