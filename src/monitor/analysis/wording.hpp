#pragma once

// Phrases that findings, the verdict and the exports share.

#include <string>
#include <string_view>

#include "headrace/performance_report.hpp"

namespace headrace::monitor {

/// In quotes, unless it has some already, as the name of a run that was given none does.
std::string in_quotes(std::string_view name);

/// What took the run's time: `waiting behind "bulk", earlier in its stream`.
std::string describe_delay(const MissedDeadline& miss);

}  // namespace headrace::monitor
