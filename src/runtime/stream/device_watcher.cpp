#include "runtime/stream/device_watcher.hpp"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "base/spin.hpp"
#include "runtime/stream/issued_work.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

using std::chrono::microseconds;

// Work that nobody waits for is still retired this often, so that its memory comes back.
constexpr Clock::duration sweep_interval = microseconds(1000);
// After a call it polls without sleeping for this long. Then it sleeps for a sixteenth of the time
// since, so that a late notice costs a small part of a long wait.
constexpr Clock::duration busy_time = microseconds(300);
constexpr int sleep_divisor = 16;
// Sweeping on for a while spares the next submitter a wake-up call.
constexpr int empty_sweeps_before_sleep = 20;

class DeviceWatcher {
 public:
  void start() {
    const std::lock_guard guard(mutex_);
    if (!started_) start_thread("headrace-watch", [this] { serve(); });
    started_ = true;
  }

  void watch(std::shared_ptr<StreamState> stream) {
    const std::lock_guard guard(mutex_);
    arrivals_.push_back(std::move(stream));
    if (dormant_) called_.notify_one();
  }

  void hurry() {
    const std::lock_guard guard(mutex_);
    hurried_ = true;
    called_.notify_one();
  }

 private:
  void serve() {
    std::vector<std::shared_ptr<StreamState>> streams;
    Clock::time_point last_call;
    Clock::time_point next_sweep;
    for (int empty_sweeps = 0;;) {
      const Clock::time_point now = Clock::now();
      const bool sweep = now >= next_sweep;
      if (sweep) next_sweep = now + sweep_interval;
      bool awaited = false;
      std::erase_if(streams, [&](const std::shared_ptr<StreamState>& stream) {
        const IssuedWork::Attention attention = stream->issued_work()->watch(sweep);
        awaited = awaited || attention == IssuedWork::Attention::close;
        return attention == IssuedWork::Attention::none;
      });

      const bool busy = now - last_call < busy_time;
      if (busy) spin_until(microseconds(1), [] { return false; });
      std::unique_lock lock(mutex_);
      empty_sweeps = streams.empty() && arrivals_.empty() ? empty_sweeps + (sweep ? 1 : 0) : 0;
      if (empty_sweeps >= empty_sweeps_before_sleep) {
        dormant_ = true;
        called_.wait(lock, [this] { return !arrivals_.empty(); });
        dormant_ = false;
      } else if (!busy) {
        const Clock::time_point until =
            awaited ? std::min(next_sweep, now + (now - last_call) / sleep_divisor) : next_sweep;
        called_.wait_until(lock, until, [this] { return hurried_; });
      }
      if (std::exchange(hurried_, false)) last_call = Clock::now();
      for (auto& stream : arrivals_) streams.push_back(std::move(stream));
      arrivals_.clear();
    }
  }

  Mutex mutex_;  // Guards every member.
  std::condition_variable_any called_;
  std::vector<std::shared_ptr<StreamState>> arrivals_;
  bool started_ = false;
  bool dormant_ = false;
  bool hurried_ = false;
};

}  // namespace

void start_device_watcher() { process_instance<DeviceWatcher>().start(); }

void watch_device_work(std::shared_ptr<StreamState> stream) {
  process_instance<DeviceWatcher>().watch(std::move(stream));
}

void hurry_device_watcher() { process_instance<DeviceWatcher>().hurry(); }

}  // namespace headrace::detail
