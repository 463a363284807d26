// The monitor, which records what devices do and says where the time went.

#ifndef HEADRACE_C_MONITOR_H
#define HEADRACE_C_MONITOR_H

#include "headrace/c/core.h"

HR_BEGIN

typedef struct hr_monitor hr_monitor;
typedef struct hr_span hr_span;
typedef struct hr_report hr_report;

/// Called on a host thread, one call at a time. The report is borrowed.
typedef void (*hr_report_handler)(void* user, hr_report* report);

typedef struct hr_monitor_options {
  size_t struct_size;
  size_t max_events;             ///< By default 100,000. The oldest are dropped.
  int64_t analysis_interval_ns;  ///< By default 1 s.
  int64_t no_calibration;        ///< Skips measuring each device's peaks, which takes about 0.2 s.
  hr_report_handler on_report;   ///< Gets the report of each interval.
  void* user;
  hr_cleanup cleanup;
} hr_monitor_options;

/// Releasing the last reference stops it, and waits for an `on_report` that is running.
HR_API HR_OWN hr_status* hr_monitor_create(const hr_monitor_options* options,
                                           HR_OWN hr_monitor** monitor);
/// Records the context's work from now on. It does not keep the context alive.
HR_API HR_OWN hr_status* hr_monitor_add_device(hr_monitor* monitor, hr_context* context);
HR_API HR_OWN hr_status* hr_monitor_set_enabled(hr_monitor* monitor, int32_t enabled);
HR_API HR_OWN hr_status* hr_monitor_is_enabled(hr_monitor* monitor, int32_t* enabled);
/// Whether the interval has passed since the last analysis.
HR_API HR_OWN hr_status* hr_monitor_should_analyze(hr_monitor* monitor, int32_t* due);

typedef struct hr_span_options {
  size_t struct_size;
  const char* type;   ///< What its latency is grouped by.
  hr_stream* stream;  ///< Then it starts and ends when this stream gets there.
  size_t memory_bytes;
  double flops;
  const size_t* buffer_sizes;  ///< Their sum counts as the bytes that it moves.
  size_t buffer_count;
  const uint32_t* workgroup_size;  ///< Three sizes.
  const char* const* metadata_keys;
  const char* const* metadata_values;
  size_t metadata_count;
} hr_span_options;

/// Starts a span of your own. It ends with `hr_span_end`, or when it is released.
HR_API HR_OWN hr_status* hr_monitor_start_span(hr_monitor* monitor, const char* name,
                                               hr_context* context, const hr_span_options* options,
                                               HR_OWN hr_span** span);
HR_API HR_OWN hr_status* hr_span_end(hr_span* span);

/// Reports on the latest `window_ns`, or with `HR_FOREVER` on all that is recorded.
HR_API HR_OWN hr_status* hr_monitor_analyze(hr_monitor* monitor, int64_t window_ns,
                                            HR_OWN hr_report** report);

/// The main figures of a report. Its JSON has all of them.
typedef struct hr_report_summary {
  size_t struct_size;
  const char* verdict;
  int64_t window_ns;
  uint64_t events, dropped_events;
  size_t device_count, finding_count;
  uint64_t runs_succeeded, runs_failed, runs_cancelled, runs_missed_deadline;
  hr_percentiles run_latency;
} hr_report_summary;

typedef struct hr_device_report {
  size_t struct_size;
  const char* device;
  double utilization;  ///< 0 to 1.
  int64_t busy_ns;
  uint64_t operations;
  hr_percentiles queue_wait;
  double transfer_share;
  double gigabytes_per_second, gigaflops;
  size_t peak_bytes_in_use;
} hr_device_report;

typedef struct hr_finding {
  size_t struct_size;
  const char* kind;      ///< Such as "launch_bound".
  const char* severity;  ///< "info", "warning" or "critical".
  const char* device;
  const char* message;
  const char* advice;
  double gain;  ///< The most that mending this alone could save: 0 to 1.
} hr_finding;

/// In these three, the strings live as long as the report's handle.
HR_API HR_OWN hr_status* hr_report_get_summary(hr_report* report, hr_report_summary* summary);
HR_API HR_OWN hr_status* hr_report_device(hr_report* report, size_t index,
                                          hr_device_report* device);
/// The most severe comes first.
HR_API HR_OWN hr_status* hr_report_finding(hr_report* report, size_t index, hr_finding* finding);

typedef int32_t hr_format;
enum {
  HR_FORMAT_TEXT = 0,
  HR_FORMAT_JSON = 1,
  HR_FORMAT_CHROME_TRACE = 2,
  HR_FORMAT_PROMETHEUS = 3,
  HR_FORMAT_HTML = 4
};

HR_API HR_OWN hr_status* hr_report_format(hr_report* report, hr_format format,
                                          HR_OWN hr_text** text);
/// The file appears whole or not at all.
HR_API HR_OWN hr_status* hr_report_save(hr_report* report, const char* path, hr_format format);

HR_END

#endif
