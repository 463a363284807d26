#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/context.hpp"
#include "headrace/export.hpp"
#include "headrace/kernel.hpp"
#include "headrace/performance_report.hpp"

namespace headrace {

namespace detail {
class UserSpan;
}

struct MonitorOptions {
  /// The size of the record, which takes 120 bytes for each. The oldest events are dropped.
  std::size_t max_events = 100'000;
  std::chrono::nanoseconds analysis_interval = std::chrono::seconds(1);
  /// Is called on a host thread after each interval in which the monitor was on, with the report
  /// of that interval. Calls do not overlap. What it throws is logged.
  std::function<void(const PerformanceReport&)> on_report = {};
  /// Whether `add_device` measures the device's peaks, if they are not cached.
  bool calibrate = true;
};

/// What the application knows of a span of its own. All of it is optional.
struct SpanOptions {
  std::string type = {};  ///< What its latency is grouped by.
  std::size_t memory_bytes = 0;
  std::optional<Dim3> workgroup_size = {};
  std::vector<std::size_t> buffer_sizes = {};  ///< Their sum counts as the bytes that it moves.
  std::map<std::string, std::string> metadata = {};
  /// Then it starts and ends when this stream gets to those places, by the device's clock.
  std::optional<Stream> stream = {};
  double flops = 0;
};

/// A span that is under way. It ends with `end`, or with the last copy of the handle.
class HEADRACE_API OperationHandle {
 public:
  OperationHandle() = default;

  /// Later calls do nothing.
  void end() const noexcept;

 private:
  friend class Monitor;
  std::shared_ptr<detail::UserSpan> span_;
};

/// Records what devices do, and says where the time went. Several may watch one context. It stops
/// with its last handle, which waits for a running `on_report` unless dropped inside that.
class HEADRACE_API Monitor {
 public:
  explicit Monitor(MonitorOptions options = {});

  /// Records all work of the context that starts from now on. It does not keep the context alive.
  /// Measuring the peaks blocks for about 0.2 s, until two measurements that no other work
  /// disturbed have agreed and are cached. Adding a context again does nothing.
  void add_device(const Context& context) const;

  /// Throws `not_found` for a context that was not added.
  [[nodiscard]] OperationHandle start_operation(std::string name, const Context& context,
                                                const SpanOptions& options = {}) const;

  /// The latest `window` of time, or all that is recorded. Work may be running.
  PerformanceReport analyze(std::chrono::duration<double> window) const;
  PerformanceReport analyze() const;
  /// Whether the interval has passed since the last analysis, or since the monitor was made.
  bool should_analyze() const;

  /// Work that starts while it is off is not recorded, and reports leave that time out.
  void set_enabled(bool enabled) const;
  bool enabled() const;

 private:
  std::shared_ptr<detail::MonitorState> state_;
};

}  // namespace headrace
