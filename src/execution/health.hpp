#pragma once

// The health check of an ExecutionContext, and the operations' part of a stall report.

#include <memory>
#include <stop_token>
#include <string>

#include "execution/task.hpp"
#include "headrace/execution_reports.hpp"
#include "headrace/future.hpp"
#include "runtime/diagnosis/stalls.hpp"

namespace headrace::detail {

Future<HealthReport> check_health(TaskScheduler& scheduler, const std::stop_token& stop_token);

/// A line for each task that waits. It needs the scheduler's lock.
std::string describe_blocked_tasks(const TaskList& active,
                                   const StallSource::BlockedStreams& blocked);

}  // namespace headrace::detail
