#pragma once

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <vector>

#include "headrace/performance_report.hpp"

namespace headrace::test {

using Json = nlohmann::json;

/// A Chrome trace, read by a parser that refuses invalid UTF-8.
class TraceEvents {
 public:
  explicit TraceEvents(const std::string& text) : events_(Json::parse(text).at("traceEvents")) {}
  explicit TraceEvents(const PerformanceReport& report)
      : TraceEvents(report.format(ReportFormat::chrome_trace)) {}

  std::vector<Json> with(const std::string& key, const Json& value) const {
    std::vector<Json> found;
    for (const Json& event : events_) {
      if (event.value(key, Json()) == value) found.push_back(event);
    }
    return found;
  }

  Json only(const std::string& key, const Json& value) const {
    const std::vector<Json> found = with(key, value);
    if (found.size() == 1) return found[0];
    throw std::runtime_error(std::to_string(found.size()) + " events have " + value.dump() +
                             " in " + events_.dump());
  }

  std::string track_of(const Json& event) const {
    for (const Json& each : with("name", "thread_name")) {
      if (each["tid"] == event["tid"]) return each["args"]["name"];
    }
    return {};
  }

 private:
  Json events_;
};

inline double start_of(const Json& event) { return event.at("ts"); }
/// Less what adding two rounded numbers can gain.
inline double end_of(const Json& event) {
  return start_of(event) + event.at("dur").get<double>() - 1e-4;
}

}  // namespace headrace::test
