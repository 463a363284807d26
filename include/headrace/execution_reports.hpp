#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "headrace/error_handler.hpp"
#include "headrace/event_manager.hpp"
#include "headrace/percentiles.hpp"
#include "headrace/stream_pool.hpp"

namespace headrace {

struct ResourceTotals {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
};

struct ExecutionStatistics {
  /// Operations now.
  std::size_t waiting = 0;   ///< For dependencies, or for the time of a retry.
  std::size_t queued = 0;    ///< For a free slot, or for `resume`.
  std::size_t running = 0;   ///< Holding a slot.
  std::size_t awaiting = 0;  ///< For the future that their function returned.

  /// Operations ever. Each that has ended counts in exactly one of the four after `submitted`.
  std::uint64_t submitted = 0;
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
  std::uint64_t timed_out = 0;
  std::uint64_t retries = 0;
  std::uint64_t fallbacks = 0;  ///< Attempts on the fallback context.
  double success_rate = 1;      ///< Of those that have ended.

  /// Over the context's lifetime, and within 4%.
  TimePercentiles queue_time;  ///< From submission to the first attempt.
  TimePercentiles run_time;    ///< Of each attempt.

  std::map<std::string, ResourceTotals> resources;  ///< Tracked now, by type.
  ResourceTotals resources_ever;
  std::chrono::nanoseconds uptime = {};
  StreamPoolStatistics streams;
  EventStatistics events;
  ErrorStatistics errors;
};

struct ComponentHealth {
  bool healthy = true;
  std::vector<std::string> issues;  ///< A healthy component may have some too, as advice.
};

struct HealthReport {
  bool healthy = true;  ///< Whether every component is.
  /// "device", "streams", "operations", "breaker", "memory" and "resources".
  std::map<std::string, ComponentHealth> components;
  std::vector<std::string> issues;  ///< Those of all components.
  std::string stalls;               ///< As from `ExecutionContext::describe_stalls`.
  std::chrono::nanoseconds round_trip = {};
};

}  // namespace headrace
