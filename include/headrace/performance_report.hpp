#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/export.hpp"
#include "headrace/memory_pool.hpp"
#include "headrace/percentiles.hpp"

namespace headrace {

namespace detail {
struct Analysis;
}

/// The finished work of one type on one device.
struct TypeReport {
  std::string type;  ///< "run", "upload", an operator such as "MatMul", or a span's own type.
  std::uint64_t count = 0;
  std::chrono::nanoseconds total = {};
  TimePercentiles latency;
};

struct DeviceReport {
  std::string device;  ///< The context's id, with its cores if it has its own: "cpu@0-3".
  std::string name;

  double utilization = 0;  ///< `busy` over `observed`: 0 to 1.
  /// The part of the window in which the device was being recorded.
  std::chrono::nanoseconds observed = {};
  /// The part of that in which any of its work or spans ran.
  std::chrono::nanoseconds busy = {};
  /// The part in which it was not busy, and had a stream waiting for an event, signal or value.
  std::chrono::nanoseconds waiting = {};

  /// Stream work, ExecutionContext attempts and spans that touch the window. A run counts as one.
  std::uint64_t operations = 0;
  std::uint64_t running = 0;      ///< Of those.
  std::uint64_t failed = 0;       ///< Of those.
  TimePercentiles queue_wait;     ///< From submission to start.
  std::vector<TypeReport> types;  ///< The longest total first.

  double transfer_share = 0;  ///< The part of `busy` in which a copy ran: 0 to 1.
  /// Over `busy`. The peaks are absent if they could not be measured.
  double gigabytes_per_second = 0;
  double gigaflops = 0;
  std::optional<double> peak_gigabytes_per_second;
  std::optional<double> peak_gigaflops;

  PoolStatistics pool;                ///< At the window's end.
  std::size_t peak_bytes_in_use = 0;  ///< Within the window.
  std::optional<double> temperature_celsius;
  std::optional<double> power_watts;
  /// Other work competed with the measurement of the peaks, so the true ones may be higher.
  bool peaks_contended = false;
};

/// How runs ended. Each run is in one count.
struct RunCounts {
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
  /// Stopped by its deadline, started or not, or finished after it.
  std::uint64_t missed_deadline = 0;

  std::uint64_t total() const { return succeeded + failed + cancelled + missed_deadline; }
  bool operator==(const RunCounts&) const = default;
};

/// The runs of one stream, or of one name, that ended on one device.
struct RunReport {
  std::string device, name;
  RunCounts counts;
  /// From the call that submitted a run to its end. Failed and cancelled runs are left out.
  TimePercentiles latency;
};

/// What a run's time went to.
enum class DelayCause {
  own_work,       ///< It was running.
  earlier_work,   ///< Work that was ahead of it in its stream.
  wait,           ///< Its stream waited for an event, a signal, a value or another stream's run.
  other_streams,  ///< Their work had the device.
  submission,     ///< It was not queued yet: it was being planned, or was submitted too late.
  memory,         ///< It waited for room in the pool.
  unrecorded,     ///< It was ready, and nothing in the record ran.
};

/// A run that missed its deadline, and what took the most of its time until then.
struct MissedDeadline {
  std::string device, stream, name;
  std::chrono::nanoseconds allowed = {};  ///< From its submission to its deadline.
  std::chrono::nanoseconds latency = {};
  DelayCause cause = DelayCause::own_work;
  std::chrono::nanoseconds delay = {};  ///< The part of `allowed` that went to `cause`.
  /// The work or wait that took the most of `delay`, and its stream. For `own_work` it is the run's
  /// longest kernel. Empty if there is none to name.
  std::string behind, behind_stream;
};

/// When a device was recorded and when it was busy, for joining the reports of several processes.
struct DevicePeriods {
  /// Starts and ends in order, as times since the epoch of `std::chrono::steady_clock`.
  using List = std::vector<std::pair<std::chrono::nanoseconds, std::chrono::nanoseconds>>;

  List observed, busy;
};

/// The finished work of one name on one device: a node of a graph, a kernel, a span.
struct OperatorReport {
  std::string device, name, type;
  std::string kernel;  ///< The algorithm of a node, for people to read.
  std::uint64_t count = 0;
  std::chrono::nanoseconds total = {};
  std::chrono::nanoseconds max = {};
  double flops = 0;  ///< These two are totals, and 0 if unknown.
  double bytes = 0;
  /// Of all operators' time: 0 to 1. A span or attempt around stream work has none of its own.
  double share = 0;
};

/// The chain of work that decided when the last of it ended.
struct CriticalPath {
  struct Part {
    std::string device, name;
    std::uint64_t count = 0;
    std::chrono::nanoseconds total = {};
  };

  std::chrono::nanoseconds duration = {};  ///< From its first start to its last end.
  std::chrono::nanoseconds busy = {};      ///< The rest is gaps between its operations.
  std::uint64_t operations = 0;
  std::vector<Part> parts;  ///< By name, the longest total first; 20 at most.
};

enum class FindingKind {
  idle_device,
  launch_bound,
  transfer_bound,
  low_bandwidth,
  synchronization,
  imbalance,
  poor_workgroup_size,
  memory_pressure,
  missed_deadline,
  failure,
  under_roofline,
  fallback,
};

enum class Severity { info, warning, critical };

/// The names as they are spelled above.
HEADRACE_API std::string_view to_string(FindingKind kind);
HEADRACE_API std::string_view to_string(Severity severity);
HEADRACE_API std::string_view to_string(DelayCause cause);

struct Finding {
  struct Evidence {
    std::string name;  ///< It ends in its unit: "idle_seconds", "busy_share".
    double value = 0;
  };

  FindingKind kind = FindingKind::idle_device;
  Severity severity = Severity::info;
  std::string device;
  std::string message;
  std::string advice;
  std::vector<Evidence> evidence;
  /// Mending this alone saves at most `saving`, which is `gain` (0 to 1) of the report's `active`.
  std::chrono::nanoseconds saving = {};
  double gain = 0;
};

enum class ReportFormat {
  text,
  json,
  chrome_trace,  ///< For Perfetto and chrome://tracing.
  prometheus,
  html,  ///< One page that needs nothing else.
};

/// What a monitor has found in a window of time. It keeps the window's spans for its exports.
class HEADRACE_API PerformanceReport {
 public:
  /// What was asked for, less any time before recording began or before the last dropped event.
  std::chrono::nanoseconds window = {};
  /// The recorded time from the first work's submission to the last one's end.
  std::chrono::nanoseconds active = {};
  std::uint64_t events = 0;
  std::uint64_t dropped_events = 0;  ///< Since the monitor was made.

  std::string verdict;
  std::vector<Finding> findings;          ///< The most severe first, and then by gain.
  std::vector<DeviceReport> devices;      ///< In the order in which they were added.
  std::vector<OperatorReport> operators;  ///< The longest total first; 1,000 at most.

  /// The devices' mean utilisation over the highest: 1 is even.
  double balance = 1;
  /// The mean share of the devices that were busy, while any was.
  double scaling_efficiency = 1;
  /// The sum of each device's `waiting` for the work of another.
  std::chrono::nanoseconds waiting_on_each_other = {};
  CriticalPath critical_path;

  RunReport runs;  ///< All that ended in the window, with no device or name.
  /// Those with the most misses and failures first, and then those with the most runs. Streams that
  /// share a name count as one. Past 256 for a device, the rest are joined as "other".
  std::vector<RunReport> runs_by_stream, runs_by_name;
  std::vector<MissedDeadline> missed_deadlines;  ///< The latest 100 of each device.
  RunCounts lifetime_runs;  ///< Since the monitor was made, with those that the record dropped.

  /// Of the one of `devices` at that place.
  DevicePeriods periods(std::size_t device) const;

  /// Always valid UTF-8: a byte of a name that is not is spelled as `\xff`.
  std::string format(ReportFormat format) const;
  std::string summary() const { return format(ReportFormat::text); }
  /// The file appears whole or not at all.
  void save(const std::filesystem::path& path, ReportFormat format) const;

 private:
  friend struct detail::Analysis;
  std::shared_ptr<const detail::Analysis> analysis_;
};

}  // namespace headrace
