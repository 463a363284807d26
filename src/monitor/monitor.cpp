#include "headrace/monitor.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/log.hpp"
#include "base/timer.hpp"
#include "monitor/analysis/analysis.hpp"
#include "monitor/calibration.hpp"
#include "monitor/recorder.hpp"
#include "monitor/user_span.hpp"
#include "runtime/handles.hpp"

namespace headrace {
namespace detail {

class MonitorState : public std::enable_shared_from_this<MonitorState> {
 public:
  explicit MonitorState(MonitorOptions settings)
      : options(std::move(settings)), recorder(options.max_events), analyzed_(trace::now()) {}

  PerformanceReport analyze(trace::Time since) {
    analyzed_ = trace::now();
    monitor::Recording recording = recorder.read(since);
    monitor::update_peaks(recording);
    return monitor::analyze(std::move(recording), &metric_types_);
  }
  bool should_analyze() const {
    return trace::now() - analyzed_ >= options.analysis_interval.count();
  }

  /// Of the interval that begins at `since`.
  void schedule_report(trace::Time since) {
    const std::lock_guard guard(report_mutex_);
    if (stopped_) return;
    timer_ =
        call_at(Timeout(options.analysis_interval).deadline(), [weak = weak_from_this(), since] {
          if (const auto self = weak.lock()) self->report(since);
        });
  }

  void stop() {
    if (generation_ != process_generation()) return;  // The timer and its thread are the parent's.
    const std::lock_guard guard(report_mutex_);
    stopped_ = true;
    timer_.cancel();
  }

  const MonitorOptions options;
  monitor::Recorder recorder;

 private:
  void report(trace::Time since) {
    const std::lock_guard guard(report_mutex_);
    if (stopped_) return;
    const trace::Time until = trace::now();
    try {
      const PerformanceReport report = analyze(since);
      const auto was_observed = [](const DeviceReport& each) { return each.observed.count() > 0; };
      if (recorder.enabled() || std::ranges::any_of(report.devices, was_observed))
        options.on_report(report);
    } catch (...) {
      log_message(LogLevel::error, "the monitor's on_report failed: {}",
                  Status(std::current_exception()).message());
    }
    schedule_report(until);
  }

  std::atomic<trace::Time> analyzed_;
  monitor::MetricTypes metric_types_;
  const std::uint32_t generation_ = process_generation();

  // Guards the members below, and is held through `on_report`, which may drop the last handle.
  RecursiveMutex report_mutex_;
  bool stopped_ = false;
  Timer timer_;
};

}  // namespace detail

using detail::Handles;
using detail::MonitorState;

void OperationHandle::end() const noexcept {
  if (span_) span_->end();
}

Monitor::Monitor(MonitorOptions options) {
  const std::chrono::nanoseconds least = std::chrono::milliseconds(options.on_report ? 1 : 0);
  if (options.analysis_interval < least) {
    reject("Monitor: analysis_interval must be at least {} ns{}, got {} ns", least.count(),
           options.on_report ? " for on_report" : "", options.analysis_interval.count());
  }
  auto state = std::make_shared<MonitorState>(std::move(options));
  if (state->options.on_report) state->schedule_report(trace::now());
  // The handles have a count of their own, since a report in progress holds the state.
  state_ = {state.get(), [state](MonitorState* monitor) { monitor->stop(); }};
}

void Monitor::add_device(const Context& context) const {
  const std::shared_ptr<detail::ContextState>& state = Handles::state(context);
  if (state_->recorder.has(*state)) return;
  monitor::RecordedDevice device;
  if (state_->options.calibrate) monitor::calibrate(*state, device);
  state_->recorder.add(state, std::move(device));
}

OperationHandle Monitor::start_operation(std::string name, const Context& context,
                                         const SpanOptions& options) const {
  if (!state_->recorder.has(*Handles::state(context))) {
    fail(ErrorCode::not_found,
         "span \"{}\": the monitor does not know this context on {}; call add_device first", name,
         context.device());
  }
  if (options.stream && options.stream->context() != context) {
    reject("span \"{}\": stream \"{}\" belongs to another context", name, options.stream->name());
  }
  if (!std::isfinite(options.flops) || options.flops < 0) {
    reject("span \"{}\": flops must be finite and not negative, got {}", name, options.flops);
  }
  OperationHandle handle;
  if (enabled())
    handle.span_ = std::make_shared<detail::UserSpan>(std::move(name), context, options);
  return handle;
}

PerformanceReport Monitor::analyze(std::chrono::duration<double> window) const {
  if (std::isnan(window.count()) || window.count() < 0) {
    reject("analyze: the window must not be negative, got {} s", window.count());
  }
  const auto now = static_cast<double>(trace::now());
  return state_->analyze(static_cast<trace::Time>(std::max(now - window.count() * 1e9, 0.0)));
}

PerformanceReport Monitor::analyze() const { return state_->analyze(0); }
bool Monitor::should_analyze() const { return state_->should_analyze(); }
void Monitor::set_enabled(bool enabled) const { state_->recorder.set_enabled(enabled); }
bool Monitor::enabled() const { return state_->recorder.enabled(); }

}  // namespace headrace
