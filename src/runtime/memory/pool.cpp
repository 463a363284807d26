#include "runtime/memory/pool.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/timer.hpp"
#include "base/worker_pool.hpp"
#include "runtime/stream/stream_state.hpp"
#include "trace/pool_level.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t min_segment = std::size_t{2} << 20;
constexpr std::size_t max_shared_segment = std::size_t{64} << 20;
// Buffers this small are mostly flags. The host stores to those outside any stream, where the last
// owner's queued writes must not land on top.
constexpr std::size_t flag_size = 64;
constexpr std::size_t max_request = std::numeric_limits<std::size_t>::max() / 4;

std::size_t round_up(std::size_t size, std::size_t power_of_two) {
  return (size + power_of_two - 1) & ~(power_of_two - 1);
}

constinit thread_local int no_waiting_here = 0;

bool may_wait() { return !on_compute_worker() && no_waiting_here == 0; }

// One live block keeps its whole segment reserved, so under a limit a segment that several buffers
// share is at most this large.
std::size_t largest_shared_segment(const driver::Device& device, std::size_t limit) {
  return limit == 0 ? max_request : round_up(limit / 32, device.alignment());
}

/// A span of the pool's own time, which has failed if an exception ends it.
class PoolSpan {
 public:
  PoolSpan(trace::Tap* tap, trace::Kind kind, std::size_t bytes) : tap_(tap) {
    const auto& growth = made_once([] { return trace::permanent_label("pool grows", "pool"); });
    const auto& reclaim = made_once([] { return trace::permanent_label("pool reclaims", "pool"); });
    if (tap == nullptr) return;
    facts_ = {.kind = kind,
              .work = {kind == trace::Kind::growth ? growth : reclaim, 0, bytes},
              .start = trace::now()};
  }
  PoolSpan(const PoolSpan&) = delete;
  PoolSpan& operator=(const PoolSpan&) = delete;
  ~PoolSpan() {
    if (tap_ == nullptr) return;
    facts_.end = trace::now();
    facts_.failed = std::uncaught_exceptions() > exceptions_;
    tap_->record(facts_);
  }

  void forget() { tap_ = nullptr; }

 private:
  trace::Tap* tap_;
  const int exceptions_ = std::uncaught_exceptions();
  trace::Facts facts_;
};

}  // namespace

Pool::NoWaiting::NoWaiting() noexcept { ++no_waiting_here; }
Pool::NoWaiting::~NoWaiting() { --no_waiting_here; }

Pool::Pool(std::shared_ptr<driver::Device> device, const Options& options)
    : device_(std::move(device)),
      alignment_(device_->alignment()),
      options_(options),
      // A device that takes single pages back loses nothing to a split.
      store_(device_->page_size() != 0 ? max_request
                                       : largest_shared_segment(*device_, options.limit)) {
  if (options.limit != 0) totals_.limit = options.limit;
}

PoolBlock* Pool::allocate(std::size_t bytes, const Progress* stream) {
  const std::size_t size = round_up(std::clamp<std::size_t>(bytes, 1, max_request), alignment_);
  Lock lock(lock_);
  PoolBlock* block = take(size, stream, bytes <= flag_size);
  if (block != nullptr) {
    ++totals_.hits;
  } else {
    block = allocate_slowly(lock, bytes, size, stream);
  }
  ++totals_.allocations;
  totals_.bytes_in_use += block->size;
  totals_.peak_bytes_in_use = std::max(totals_.peak_bytes_in_use, totals_.bytes_in_use);
  used_since_watch_ = true;
  if (traced()) trace_levels();
  return block;
}

void Pool::trace_levels(std::size_t just_freed) const noexcept {
  options_.tap->record(trace::pool_level(totals_.bytes_in_use, just_freed, totals_.bytes_reserved));
}

// The stream's own pending blocks come first, which leaves the free ones for everybody.
PoolBlock* Pool::take(std::size_t size, const Progress* stream, bool prefer_free) {
  if (store_.pending_bytes() == 0) return store_.take_free(size, Reuse::careful);
  PoolBlock* block = nullptr;
  if (stream != nullptr) {
    store_.collect(*stream);
    if (!prefer_free) block = store_.take_pending(size, *stream, Reuse::careful);
  }
  if (block == nullptr) block = store_.take_free(size, Reuse::careful);
  if (block == nullptr) {
    store_.collect();
    block = store_.take_free(size, Reuse::careful);
  }
  return block;
}

PoolBlock* Pool::allocate_slowly(Lock& lock, std::size_t bytes, std::size_t size,
                                 const Progress* stream) {
  if (PoolBlock* block = grow(lock, size, preferred_segment_size(size))) return block;
  PoolSpan span(traced() ? options_.tap.get() : nullptr, trace::Kind::reclaim, bytes);
  const bool could_fit = options_.limit == 0 || size <= options_.limit;
  const Clock::time_point deadline = options_.allocation_wait.deadline();
  while (could_fit) {
    store_.collect();
    if (stream != nullptr) store_.widen_pending(*stream);
    if (PoolBlock* block = take(size, stream, false)) {
      ++totals_.hits;
      return block;
    }
    const bool released = trim(lock, 0) > 0;
    if (PoolBlock* block = grow(lock, size, size)) return block;
    if (!wait_for_running_work(lock, deadline) && !released) break;
  }
  if (PoolBlock* block = could_fit ? take_last_resort(lock, size, stream) : nullptr) return block;
  const PoolStatistics totals = totals_;
  const std::size_t pending = store_.pending_bytes();
  const std::size_t largest = store_.largest_free();
  lock.unlock();
  const std::string message = fmt::format(
      "out of {}memory on {}: requested {} bytes; limit {}; {} bytes in use, {} held for queued "
      "work, {} reserved; largest free block {} bytes",
      options_.kind == driver::MemoryKind::pinned ? "pinned " : "", device_->properties().id, bytes,
      totals.limit ? fmt::format("{} bytes", *totals.limit) : "none", totals.bytes_in_use, pending,
      totals.bytes_reserved, largest);
  if (!could_fit) throw Error(ErrorCode::out_of_memory, message);
  // Whoever may not wait here is a job, which waits in the queue, or reports its own failure.
  if (!may_wait()) span.forget();
  throw PoolFull(*this, message);
}

PoolBlock* Pool::take_last_resort(Lock& lock, std::size_t size, const Progress* stream) {
  const std::size_t needed = totals_.bytes_in_use + store_.pending_bytes() + size;
  if (needed <= options_.limit && device_->page_size() != 0) {
    discard_free_pages(lock);
    if (PoolBlock* block = grow(lock, size, size)) return block;
  }
  PoolBlock* block = store_.take_free(size, Reuse::any);
  if (block == nullptr && stream != nullptr) {
    store_.widen_pending(*stream);
    block = store_.take_pending(size, *stream, Reuse::any);
  }
  if (block != nullptr) ++totals_.hits;
  return block;
}

void Pool::discard_free_pages(Lock& lock) {
  std::vector<BlockStore::Surplus> pages = store_.discard_free_pages(device_->page_size());
  for (const BlockStore::Surplus& each : pages) totals_.bytes_reserved -= each.size;
  lock.unlock();
  for (const auto& [segment, offset, size] : pages) device_->discard({segment.get(), offset, size});
  pages.clear();
  lock.lock();
}

// Segments grow with the pool, so that blocks have neighbours to merge with.
std::size_t Pool::preferred_segment_size(std::size_t size) const {
  const std::size_t grown = std::clamp(totals_.bytes_reserved / 8, min_segment, max_shared_segment);
  return std::max(size, std::min(round_up(grown, alignment_),
                                 largest_shared_segment(*device_, options_.limit)));
}

PoolBlock* Pool::grow(Lock& lock, std::size_t size, std::size_t segment_size) {
  if (options_.limit != 0 && totals_.bytes_reserved + segment_size > options_.limit) return nullptr;
  totals_.bytes_reserved += segment_size;
  lock.unlock();
  std::shared_ptr<driver::Memory> segment;
  std::exception_ptr failure;
  try {
    const PoolSpan span(traced() ? options_.tap.get() : nullptr, trace::Kind::growth, segment_size);
    segment = device_->allocate(segment_size, options_.kind);
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  if (!segment) {
    totals_.bytes_reserved -= segment_size;
    if (failure) std::rethrow_exception(failure);
    return nullptr;
  }
  totals_.peak_bytes_reserved = std::max(totals_.peak_bytes_reserved, totals_.bytes_reserved);
  store_.add_segment(std::move(segment));
  return store_.take_free(size, Reuse::any);
}

// Work that the device is already getting through will give its blocks back by itself. Held work
// may be waiting for this very thread, so it is never waited for. True if it is worth trying again.
bool Pool::wait_for_running_work(Lock& lock, Clock::time_point deadline) {
  const std::vector<ProgressPoint> points = store_.awaited_points();
  lock.unlock();
  const bool progressed = std::ranges::any_of(points, [&](const ProgressPoint& point) {
    const std::shared_ptr<StreamState> stream = point.progress->stream.lock();
    if (stream && may_wait() && stream->will_reach_unaided(point.sequence, true)) {
      return point.wait(deadline - Clock::now());
    }
    return point.poll();
  });
  lock.lock();
  return progressed;
}

ProgressPoint Pool::next_release(const Progress& own) {
  Lock lock(lock_);
  const std::vector<ProgressPoint> points = store_.awaited_points();
  lock.unlock();
  const auto found = std::ranges::find_if(points, [&](const ProgressPoint& point) {
    if (point.passed()) return true;
    const std::shared_ptr<StreamState> stream = point.progress->stream.lock();
    return stream && point.progress.get() != &own && !point.orphaned() &&
           stream->will_reach_unaided(point.sequence, false);
  });
  return found != points.end() ? *found : ProgressPoint();
}

void Pool::release(PoolBlock* block, std::vector<ProgressPoint>&& uses) noexcept {
  Lock lock(lock_);
  totals_.bytes_in_use -= block->size;
  used_since_watch_ = true;
  if (traced()) trace_levels(block->size);
  store_.give_back(block, std::move(uses));
  if (watching_in_ != process_generation()) watch_for_idleness(lock);
}

void Pool::watch_for_idleness(Lock& lock) {
  if (watching_in_ == process_generation() || !options_.release_after.limited()) return;
  watching_in_ = process_generation();
  used_since_watch_ = false;
  lock.unlock();
  const Clock::duration shortest = std::chrono::milliseconds(1);
  call_at(Clock::now() + std::max(options_.release_after.duration(), shortest),
          [pool = weak_from_this()] {
            if (const auto alive = pool.lock()) alive->release_if_idle();
          });
}

void Pool::release_if_idle() {
  Lock lock(lock_);
  if (!used_since_watch_) {
    store_.collect();
    const std::size_t idle = store_.free_segment_bytes();
    trim(lock, totals_.bytes_reserved - idle + std::min(idle, options_.release_threshold));
  }
  watching_in_ = 0;
  if (used_since_watch_ || store_.pending_bytes() > 0) watch_for_idleness(lock);
}

std::size_t Pool::trim(Lock& lock, std::size_t keep) {
  store_.collect();
  if (totals_.bytes_reserved <= keep) return 0;
  auto segments = store_.remove_free_segments(totals_.bytes_reserved - keep);
  std::size_t released = 0;
  for (const auto& segment : segments) released += segment.size;
  totals_.bytes_reserved -= released;
  if (released != 0 && traced()) trace_levels();
  lock.unlock();
  segments.clear();
  lock.lock();
  return released;
}

std::size_t Pool::trim(std::size_t keep) {
  Lock lock(lock_);
  return trim(lock, keep);
}

PoolStatistics Pool::statistics() {
  const std::lock_guard guard(lock_);
  store_.collect();
  PoolStatistics statistics = totals_;
  statistics.bytes_pending = store_.pending_bytes();
  statistics.largest_free_block = store_.largest_free();
  return statistics;
}

std::size_t Pool::release_threshold() {
  const std::lock_guard guard(lock_);
  return options_.release_threshold;
}

void Pool::set_release_threshold(std::size_t bytes) {
  Lock lock(lock_);
  options_.release_threshold = bytes;
  used_since_watch_ = true;  // In case a release is under way with the old threshold.
  watch_for_idleness(lock);
}

}  // namespace headrace::detail
