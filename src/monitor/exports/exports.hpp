#pragma once

#include <string>
#include <string_view>

#include "headrace/performance_report.hpp"

namespace headrace::monitor {

std::string to_text(const PerformanceReport& report);
std::string to_json(const PerformanceReport& report);
std::string to_chrome_trace(const PerformanceReport& report);
std::string to_prometheus(const PerformanceReport& report);
std::string to_html(const PerformanceReport& report);

/// The files of `page/` as one, with a place left for the data. The build generates it.
extern const std::string_view report_page;

}  // namespace headrace::monitor
