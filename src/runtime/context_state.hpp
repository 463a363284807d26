#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/spin.hpp"
#include "driver/device.hpp"
#include "headrace/context.hpp"
#include "runtime/memory/memory_queue.hpp"
#include "runtime/tracing/device_clock.hpp"
#include "trace/tap.hpp"

namespace headrace {
struct WorkerShare;
}

namespace headrace::detail {

class StreamOperation;
class Pool;
class StallSource;

/// What the handles of a Context share. Stream handles, buffers and queued work own it too; the
/// streams themselves do not, so its default streams form no cycle with it.
class ContextState : public std::enable_shared_from_this<ContextState> {
 public:
  static std::shared_ptr<ContextState> create(std::shared_ptr<driver::Device> device,
                                              const ContextOptions& options);
  ContextState(std::shared_ptr<driver::Device> device, const ContextOptions& options);

  /// Is called with each context that the application makes, if it is set when the library loads.
  static inline void (*on_opened)(const std::shared_ptr<ContextState>&) = nullptr;
  /// Every context of the process.
  static std::vector<std::shared_ptr<ContextState>> all();
  /// If the device really has faulted, fails everything pending on it with `status`.
  static void abort_all_if_lost(const driver::Device& device, const Status& status) noexcept;

  const std::shared_ptr<driver::Device>& device() const { return device_; }
  const DeviceProperties& properties() const { return properties_; }
  const ContextOptions& options() const { return options_; }
  bool has_queues() const { return worker_share_ == nullptr; }
  const std::shared_ptr<WorkerShare>& worker_share() const { return worker_share_; }
  const std::shared_ptr<trace::Tap>& tap() const { return tap_; }
  const std::shared_ptr<DeviceClock>& device_clock() const { return device_clock_; }
  Pool& pool() const { return *pool_; }
  /// The same as `pool()` on the CPU.
  Pool& pinned_pool() const { return *pinned_pool_; }
  MemoryQueue& memory_queue() { return memory_queue_; }

  std::shared_ptr<StreamState> create_stream(const driver::QueueOptions& options,
                                             std::size_t max_pending);
  std::shared_ptr<StreamState> legacy_stream();
  std::shared_ptr<StreamState> per_thread_stream();
  /// In order of creation, and without those that a fork has orphaned.
  std::vector<std::shared_ptr<StreamState>> streams();

  /// Has the source appear in stall reports for as long as it lives.
  void add_stall_source(const std::shared_ptr<StallSource>& source);
  std::vector<std::shared_ptr<StallSource>> stall_sources();

  /// Orders an operation of a blocking stream against the legacy stream, or the reverse.
  void add_legacy_order(StreamState& stream, StreamOperation& operation) {
    if (legacy_ != nullptr) add_legacy_dependencies(stream, operation);
  }

  /// Whether a blocking stream's next operation has no work of the legacy stream to wait for.
  bool is_legacy_stream_idle() const;

  void close() { closed_ = true; }
  /// Throws after `close`.
  void check_open() const {
    if (closed_) throw_closed();
  }

  // Relaxed: the counters order nothing.
  void count_launch() { launches_.fetch_add(1, std::memory_order_relaxed); }
  void count_bytes(std::size_t bytes) { bytes_moved_.fetch_add(bytes, std::memory_order_relaxed); }
  void count_stream_time(Clock::duration time) {
    stream_time_.fetch_add(time.count(), std::memory_order_relaxed);
  }
  ContextCounters counters() const;

  void keep(std::shared_ptr<void> cache) {
    const std::lock_guard guard(lock_);
    cache_.swap(cache);
  }

  void add_race(const std::string& report);
  std::vector<std::string> races();

 private:
  void add_legacy_dependencies(StreamState& stream, StreamOperation& operation);
  [[noreturn]] void throw_closed() const;

  const std::shared_ptr<driver::Device> device_;
  const ContextOptions options_;
  DeviceProperties properties_;
  const Clock::time_point created_ = Clock::now();
  const std::shared_ptr<trace::Tap> tap_ = std::make_shared<trace::Tap>();
  const std::shared_ptr<DeviceClock> device_clock_ = std::make_shared<DeviceClock>();
  std::shared_ptr<WorkerShare> worker_share_;
  std::shared_ptr<Pool> pool_;
  std::shared_ptr<Pool> pinned_pool_;
  MemoryQueue memory_queue_;
  std::atomic<bool> closed_ = false;
  std::atomic<StreamState*> legacy_ = nullptr;  // From `legacy_owner_`.

  alignas(cache_line) std::atomic<std::uint64_t> launches_ = 0;
  std::atomic<std::uint64_t> bytes_moved_ = 0;
  std::atomic<Clock::rep> stream_time_ = 0;

  SpinLock lock_;  // Guards the members below.
  std::vector<std::weak_ptr<StreamState>> streams_;
  std::vector<std::weak_ptr<StallSource>> stall_sources_;
  std::shared_ptr<StreamState> legacy_owner_;
  std::vector<std::string> races_;
  std::shared_ptr<void> cache_;  // What the layers above have built for the device.
};

}  // namespace headrace::detail
