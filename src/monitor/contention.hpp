#pragma once

// Signs that other work had a device while its peaks were measured.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace headrace::monitor {

/// Whether equal trials took so unequal times that something else slowed most of them.
bool is_unsteady(std::vector<double> trial_seconds);

/// Whether `workers` threads, which ran equal blocks for `seconds`, lacked a core for much of that
/// time. It finds a steady competitor, which slows all trials alike.
bool lacked_cores(std::vector<double> block_seconds, std::size_t workers, double seconds);

/// The time of all the machine's cores since it started, in seconds.
struct CoreTimes {
  double all = 0, busy = 0;
  double own = 0;  ///< This process's part of `busy`.

  /// Absent where the system does not tell.
  static std::optional<CoreTimes> now();
  /// From the text of /proc/stat, with no `own`.
  static std::optional<CoreTimes> parse(const std::string& stat, double ticks_per_second);
};

/// Whether other processes kept enough cores busy to take memory bandwidth from this one.
bool others_were_busy(const CoreTimes& before, const CoreTimes& after);

}  // namespace headrace::monitor
