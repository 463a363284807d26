#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/spin.hpp"
#include "platform/word_wait.hpp"

namespace headrace::driver::cuda {

/// How far one queue has got with its kernels.
struct KernelCount {
  std::atomic<std::uint64_t> begun = 0;     ///< Calls that give the queue kernels.
  std::atomic<std::uint64_t> queued = 0;    ///< Those that have returned.
  std::atomic<std::uint64_t> finished = 0;  ///< Those whose kernels have been seen to end.

  void saw_end_of(std::uint64_t count) noexcept {
    std::uint64_t seen = finished;
    while (seen < count && !finished.compare_exchange_weak(seen, count)) cpu_relax();
  }
};

/// Freeing memory and unloading a module may wait for every kernel on the device, under a lock that
/// stops the calls of all other threads. So those calls are put off until none of ours is running.
class Releases : public std::enable_shared_from_this<Releases> {
 public:
  /// Held around a call that queues kernels. It waits only for releases that are under way.
  class Launching {
   public:
    Launching(Releases& releases, KernelCount& count) : count_(count) {
      ++count.begun;
      // The wait has a cost even if it returns at once.
      if (releases.releasing_ == 1) platform::wait_while(releases.releasing_, 1);
    }
    Launching(const Launching&) = delete;
    Launching& operator=(const Launching&) = delete;
    ~Launching() { ++count_.queued; }

   private:
    KernelCount& count_;
  };

  /// For a new queue. It counts for as long as it is kept.
  std::shared_ptr<KernelCount> track();
  /// Calls `release` now, or later on a host thread.
  void add(std::size_t bytes, std::function<void()> release) noexcept;
  /// Makes the calls that are waiting, whatever is running.
  void flush() noexcept;

 private:
  void attempt(bool force) noexcept;
  bool busy();

  Mutex turn_;  // Held by the one thread that releases.
  std::atomic<std::uint32_t> releasing_ = 0;

  SpinLock lock_;  // Guards the members below.
  std::vector<std::weak_ptr<KernelCount>> queues_;
  std::vector<std::function<void()>> waiting_;
  std::size_t waiting_bytes_ = 0;
  bool retry_due_ = false;
};

}  // namespace headrace::driver::cuda
