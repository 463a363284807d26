#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "execution/group/pace.hpp"

namespace headrace::detail {

/// Some rows of one request. A request that cannot be split is a single row.
struct Portion {
  std::uint64_t request = 0;
  std::int64_t first_row = 0;
  std::int64_t rows = 1;
  double row_size = 1;  ///< Positive, in any unit that time grows with.

  double size() const { return row_size * static_cast<double>(rows); }
  bool operator==(const Portion&) const = default;
};

struct Placement {
  std::size_t device = 0;
  Portion portion;
};

/// Decides which device of a group runs what, and when. It has no clock, thread or lock.
///
/// Work stays in one queue until its device can take it, so that each choice is made as late as
/// possible, with the latest measurements.
class Balancer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  /// What a device holds: one to run, and one to hide the host's delay in starting the next.
  static constexpr std::size_t depth = 2;
  /// A device that is passed over is tried again once the others have worked this many times as
  /// long as it is expected to take. That bounds both the cost of trying and the life of an error.
  static constexpr double probe_interval = 20;
  /// Failures are not measured, so a device that lacks the memory or misses every deadline would
  /// go on being chosen. From this many in a row, it rests after each while the others end so many
  /// runs.
  static constexpr int failures_before_rest = 3, runs_per_rest = 20;

  explicit Balancer(std::size_t devices) : devices_(devices) {}

  void add(const Portion& portion) { waiting_.push_back(portion); }
  /// Adds work that a device has handed back, in its request's old place.
  void add_again(const Portion& portion);
  /// Forgets the work of a request that no device has.
  void withdraw(std::uint64_t request);

  /// Takes from the queue what should start now. Each device is to run its work in this order.
  std::vector<Placement> place(Time now);
  /// Only work that succeeded is measured.
  void end(const Placement& placement, Time now, bool succeeded);
  /// The work that has just ended there failed, and the device may be why.
  void blame(std::size_t device);
  /// Gives the device no more work. What it has must still be ended.
  void drop(std::size_t device) { devices_[device].dropped = true; }

  bool dropped(std::size_t device) const { return devices_[device].dropped; }
  bool has_devices() const;
  bool is_waiting(std::uint64_t request) const;
  std::size_t running(std::size_t device) const { return devices_[device].running.size(); }
  /// Whether work waits although a device is idle. If the device that it waits for turns out to be
  /// late, `place` will decide otherwise, so it should be called again in a while.
  bool is_holding_back() const;

 private:
  struct Started {
    Portion portion;
    bool alone = false;
  };
  struct Device {
    Pace pace;
    std::deque<Started> running;
    Time since;              // When the first of `running` got the device to itself.
    double passed_over = 0;  // Seconds of the others' work since its own last ended.
    double share = 0;        // Of the last batch.
    int failures = 0;        // In a row, up to `failures_before_rest`.
    int rest = 0;            // In runs of the others.
    bool dropped = false;

    bool has_room() const { return !dropped && running.size() < depth; }
    bool wants_probe(double size) const;
    double backlog(Time now) const;
  };

  bool may_get_work(const Device& device) const;
  std::optional<std::size_t> choose(double size, const std::vector<double>& backlogs) const;
  std::vector<std::int64_t> divide_rows(const Portion& batch) const;
  bool start_batch(const Portion& batch, Time now, std::vector<Placement>& placements);
  void start(const Placement& placement, Time now);

  std::vector<Device> devices_;
  std::deque<Portion> waiting_;
};

}  // namespace headrace::detail
