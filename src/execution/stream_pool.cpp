#include "headrace/stream_pool.hpp"

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/spin.hpp"

namespace headrace {
namespace {

constexpr std::size_t max_idle_streams = 64;

}  // namespace

struct StreamPool::State {
  explicit State(Context context) : context(std::move(context)) {}

  const Context context;
  SpinLock lock;  // Guards the members below.
  std::vector<Stream> idle;
  StreamPoolStatistics totals;
};

StreamPool::StreamPool(Context context) : state_(std::make_shared<State>(std::move(context))) {}

Stream StreamPool::acquire(int priority) const {
  const PriorityRange range = state_->context.priority_range();
  priority = std::clamp(priority, range.most_urgent, range.least_urgent);
  std::unique_lock lock(state_->lock);
  std::vector<Stream>& idle = state_->idle;
  const auto found = std::find_if(idle.rbegin(), idle.rend(), [&](const Stream& stream) {
    return stream.priority() == priority && stream.status().ok();
  });
  if (found != idle.rend()) {
    std::swap(*found, idle.back());
    Stream stream = std::move(idle.back());
    idle.pop_back();
    ++state_->totals.reused;
    ++state_->totals.in_use;
    return stream;
  }
  lock.unlock();
  Stream stream = state_->context.create_stream({.priority = priority, .non_blocking = true});
  lock.lock();
  ++state_->totals.created;
  ++state_->totals.in_use;
  return stream;
}

void StreamPool::release(Stream stream) const {
  if (stream.context() != state_->context) {
    reject("StreamPool::release: stream \"{}\" is of another context", stream.name());
  }
  const bool finished = stream.finished();
  if (finished) stream.clear_error();
  const bool reusable = finished && stream.status().ok();
  const std::lock_guard guard(state_->lock);
  std::vector<Stream>& idle = state_->idle;
  if (state_->totals.in_use == 0 || std::find(idle.begin(), idle.end(), stream) != idle.end()) {
    reject("StreamPool::release: stream \"{}\" is not on loan", stream.name());
  }
  --state_->totals.in_use;
  if (reusable && idle.size() < max_idle_streams) idle.push_back(std::move(stream));
}

StreamPoolStatistics StreamPool::statistics() const {
  const std::lock_guard guard(state_->lock);
  StreamPoolStatistics statistics = state_->totals;
  statistics.idle = state_->idle.size();
  return statistics;
}

}  // namespace headrace
