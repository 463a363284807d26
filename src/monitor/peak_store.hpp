#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "base/locks.hpp"
#include "driver/kernel_cache.hpp"
#include "monitor/recording.hpp"

namespace headrace::monitor {

/// The highest speeds that each kind of device has shown, in this process and on disk. Other work
/// only ever slows a measurement down, so a peak rises and never falls.
class PeakStore {
 public:
  using Moment = std::chrono::steady_clock::time_point;

  explicit PeakStore(driver::KernelCache cache = driver::KernelCache::from_environment())
      : cache_(std::move(cache)) {}

  /// Calls `measure` unless two undisturbed measurements have agreed, or this process has made one,
  /// or has tried within the last minute.
  Peaks get(const std::string& key, const std::function<Peaks()>& measure,
            Moment now = std::chrono::steady_clock::now());
  /// Takes in speeds that real work has reached, and gives the peaks as they then are.
  Peaks raise(const std::string& key, const Peaks& reached);

 private:
  struct Entry {
    double flops = 0, bytes = 0;  // 0 if unknown.
    int quiet = 0;                // Undisturbed measurements that agree with them.
    Moment next_try = Moment::min();

    /// True if either was clearly too low.
    bool raise(const Peaks& peaks);
    Peaks peaks() const;
  };

  void load(const std::string& key, Entry& entry) const;
  void save(const std::string& key, const Entry& entry) const;

  const driver::KernelCache cache_;
  Mutex measuring_;  // Keeps two measurements from disturbing each other.
  Mutex mutex_;      // Guards `entries_`. It is taken after `measuring_`.
  std::map<std::string, Entry> entries_;
};

}  // namespace headrace::monitor
