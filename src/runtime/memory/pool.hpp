#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "base/spin.hpp"
#include "driver/device.hpp"
#include "headrace/error.hpp"
#include "headrace/memory_pool.hpp"
#include "headrace/timeout.hpp"
#include "runtime/memory/block_store.hpp"
#include "trace/tap.hpp"

namespace headrace::detail {

class Pool;

/// The `out_of_memory` of a request that might fit once other memory has come back.
class PoolFull : public Error {
 public:
  PoolFull(const Pool& full, const std::string& message)
      : Error(ErrorCode::out_of_memory, message), pool(&full) {}

  const Pool* pool;
};

/// A stream-ordered pool of one kind of memory: when it grows, what it tries before it fails, and
/// when it shrinks.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  struct Options {
    driver::MemoryKind kind = driver::MemoryKind::device;
    std::size_t limit = 0;  ///< 0: none.
    std::size_t release_threshold = 0;
    Timeout release_after = {};
    Timeout allocation_wait = {};
    std::shared_ptr<trace::Tap> tap = {};
  };

  /// While one lives, its thread fails to allocate rather than wait for queued work. That is for a
  /// thread that moves a stream, whose own work it might otherwise wait for.
  class NoWaiting {
   public:
    NoWaiting() noexcept;
    NoWaiting(const NoWaiting&) = delete;
    NoWaiting& operator=(const NoWaiting&) = delete;
    ~NoWaiting();
  };

  Pool(std::shared_ptr<driver::Device> device, const Options& options);

  /// With a stream, the block may be one that its queued work still uses, as `uses` then says.
  /// Without, no work is pending on it.
  PoolBlock* allocate(std::size_t bytes, const Progress* stream);
  void release(PoolBlock* block, std::vector<ProgressPoint>&& uses) noexcept;

  /// A point at which a stream other than `own` gives memory back, and which that stream will reach
  /// unaided. Its `progress` is null if there is none.
  ProgressPoint next_release(const Progress& own);

  PoolStatistics statistics();
  std::size_t trim(std::size_t keep);
  std::size_t release_threshold();
  void set_release_threshold(std::size_t bytes);

 private:
  using Lock = std::unique_lock<SpinLock>;
  using Reuse = BlockStore::Reuse;

  bool traced() const { return options_.tap && options_.tap->active(); }
  void trace_levels(std::size_t just_freed = 0) const noexcept;
  PoolBlock* take(std::size_t size, const Progress* stream, bool prefer_free);
  PoolBlock* allocate_slowly(Lock& lock, std::size_t bytes, std::size_t size,
                             const Progress* stream);
  PoolBlock* take_last_resort(Lock& lock, std::size_t size, const Progress* stream);
  void discard_free_pages(Lock& lock);
  PoolBlock* grow(Lock& lock, std::size_t size, std::size_t segment_size);
  std::size_t preferred_segment_size(std::size_t size) const;
  std::size_t trim(Lock& lock, std::size_t keep);
  bool wait_for_running_work(Lock& lock, Timeout::Clock::time_point deadline);
  void watch_for_idleness(Lock& lock);
  void release_if_idle();

  const std::shared_ptr<driver::Device> device_;
  const std::size_t alignment_;

  SpinLock lock_;  // Guards the members below. It is let go around every call to the device.
  Options options_;
  BlockStore store_;
  PoolStatistics totals_;
  std::uint32_t watching_in_ = 0;  // The generation of the process whose timer is set, or 0.
  bool used_since_watch_ = false;
};

}  // namespace headrace::detail
