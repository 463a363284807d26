#include "monitor/exports/exports.hpp"

#include "base/atomic_file.hpp"
#include "base/fail.hpp"

namespace headrace {

std::string PerformanceReport::format(ReportFormat format) const {
  switch (format) {
    case ReportFormat::text:
      return monitor::to_text(*this);
    case ReportFormat::json:
      return monitor::to_json(*this);
    case ReportFormat::chrome_trace:
      return monitor::to_chrome_trace(*this);
    case ReportFormat::prometheus:
      return monitor::to_prometheus(*this);
    case ReportFormat::html:
      return monitor::to_html(*this);
  }
  reject("{} is not a ReportFormat", static_cast<int>(format));
}

void PerformanceReport::save(const std::filesystem::path& path, ReportFormat format) const {
  const std::string text = this->format(format);
  write_atomically(path, {std::as_bytes(std::span(text))});
}

}  // namespace headrace
