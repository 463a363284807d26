#include <gmock/gmock.h>

#include <algorithm>

#include "monitor/timeline.hpp"
#include "monitor/trace_events.hpp"

namespace headrace::test {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

const std::string hostile = "a\"b\\c\nd</script><!--\x1b[2J\xff\xc3(\xe2\x82\xac";
const std::string as_text = "a\"b\\c\nd</script><!--\x1b[2J\\xff\\xc3(\xe2\x82\xac";

PerformanceReport hostile_report() {
  Timeline timeline(1000, 2000);
  timeline.recording.devices[0].name = hostile;
  Span& span = timeline.add(1, 1000, 2000);
  span.work.label = trace::make_label({hostile, hostile, {{hostile, hostile}}});
  span.track = std::make_shared<trace::Track>(trace::Track{1, hostile});
  return timeline.analyze();
}

std::size_t count_of(const std::string& text, std::string_view part) {
  std::size_t count = 0;
  for (std::size_t place = text.find(part); place != std::string::npos;
       place = text.find(part, place + 1))
    ++count;
  return count;
}

TEST(Exports, NamesStayTextInJsonAndInTheTrace) {
  const PerformanceReport report = hostile_report();
  const Json json = Json::parse(report.format(ReportFormat::json));
  EXPECT_EQ(json["operators"][0]["name"], as_text);
  EXPECT_EQ(json["devices"][0]["name"], as_text);
  const TraceEvents trace(report);
  const Json event = trace.only("ph", "X");
  EXPECT_EQ(event["name"], as_text);
  EXPECT_EQ(event["args"]["details"][as_text], as_text);
  EXPECT_EQ(trace.track_of(event), as_text);
}

TEST(Exports, NamesStayTextInTheSummaryTheMetricsAndThePage) {
  const PerformanceReport report = hostile_report();
  EXPECT_THAT(report.summary(), HasSubstr(R"(a"b\c\x0ad</script><!--\x1b[2J\xff\xc3()"));
  EXPECT_THAT(report.summary(), Not(HasSubstr("\x1b")));
  EXPECT_THAT(report.format(ReportFormat::prometheus), HasSubstr(R"(type="a\"b\\c\nd</script>)"));
  const std::string page = report.format(ReportFormat::html);
  EXPECT_EQ(count_of(page, "</script>"),
            count_of(PerformanceReport().format(ReportFormat::html), "</script>"));
  EXPECT_THAT(page, Not(HasSubstr("<!--")));
  for (const ReportFormat format :
       {ReportFormat::text, ReportFormat::prometheus, ReportFormat::html}) {
    EXPECT_NO_THROW(Json(report.format(format)).dump()) << "it is not UTF-8";
  }
}

TEST(Exports, TheTraceIsInMicrosecondsFromTheWindowsStart) {
  Timeline timeline(1000, 10'000);
  timeline.add(1, 500, 2005, "first");
  timeline.add(1, 3050, 20'000, "second");
  const TraceEvents trace(timeline.analyze());
  const Json first = trace.only("name", "first"), second = trace.only("name", "second");
  EXPECT_EQ(std::tuple(first["ts"], first["dur"]), std::tuple(0, 1.005));
  EXPECT_EQ(std::tuple(second["ts"], second["dur"]), std::tuple(2.05, 6.95));
}

TEST(Exports, SpansThatOverlapGetTracksOfTheirOwn) {
  Timeline timeline(1000, 2000);
  timeline.add(1, 1000, 1500, "a", Kind::user);
  timeline.add(1, 1400, 1800, "b", Kind::user);
  timeline.add(1, 1500, 1900, "c", Kind::user);
  const TraceEvents trace(timeline.analyze());
  EXPECT_NE(trace.only("name", "a")["tid"], trace.only("name", "b")["tid"]);
  EXPECT_EQ(trace.only("name", "a")["tid"], trace.only("name", "c")["tid"]);
}

TEST(Exports, MetricsKeepToTheFirstTypesHoweverManyFollow) {
  monitor::MetricTypes types;
  const auto metrics_of = [&](const std::string& prefix) {
    Timeline timeline(1000, 2000);
    for (Time index = 0; index < 500; ++index)
      timeline.add(1, 1000 + index, 1001 + index, prefix + std::to_string(index));
    return monitor::analyze(timeline.recording, &types).format(ReportFormat::prometheus);
  };
  EXPECT_EQ(count_of(metrics_of("early"), "headrace_work_operations{"), 65);
  const std::string later = metrics_of("late ");
  EXPECT_THAT(later, Not(HasSubstr("type=\"late")));
  EXPECT_THAT(later,
              HasSubstr("headrace_work_operations{device=\"device 0\",type=\"other\"} 500\n"));
}

TEST(Exports, AReportOfNothingIsStillValid) {
  const PerformanceReport report = Timeline(1000, 1000).analyze();
  EXPECT_THAT(report.summary(), HasSubstr("No work was recorded"));
  EXPECT_EQ(Json::parse(report.format(ReportFormat::json))["devices"][0]["utilization"], 0);
  EXPECT_THAT(TraceEvents(PerformanceReport()).with("ph", "X"), ::testing::IsEmpty());
}

}  // namespace
}  // namespace headrace::test
