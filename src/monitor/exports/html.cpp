// The data of the report's page, which `page/` draws. Times are nanoseconds into the window.

#include <unordered_map>

#include "monitor/analysis/wording.hpp"
#include "monitor/exports/exports.hpp"
#include "monitor/exports/json_writer.hpp"
#include "monitor/exports/rows.hpp"

namespace headrace::monitor {
namespace {

// The points in each of the charts over time.
constexpr Time buckets = 240;

// As in timeline.js.
enum Flag { critical = 1, failed = 2, running = 4, waiting = 8 };

/// What spans have in common, written once for all that share it.
class Labels {
 public:
  std::size_t index_of(const trace::Work& work) {
    JsonWriter json;
    json.object([&] {
      json.field("name", work.label->name);
      json.field("type", work.label->type);
      if (work.flops != 0) json.field("flops", work.flops);
      if (work.bytes != 0) json.field("bytes", work.bytes);
      if (work.label->details.empty()) return;
      json.key("details").objects(work.label->details, [&](const auto& detail) {
        json.field("key", detail.first);
        json.field("value", detail.second);
      });
    });
    const auto [entry, is_new] = indices_.try_emplace(json.take(), texts_.size());
    if (is_new) texts_.push_back(entry->first);
    return entry->second;
  }

  void write(JsonWriter& json) const {
    json.array([&] {
      for (const std::string_view text : texts_) json.raw(text);
    });
  }

 private:
  std::unordered_map<std::string, std::size_t> indices_;
  std::vector<std::string_view> texts_;
};

// Four numbers for each span: its start less that of the one before, its length, label and flags.
void write_rows(JsonWriter& json, const Analysis& analysis) {
  const std::vector<bool> on_path = mark_critical_path(analysis);
  Labels labels;
  const auto write_spans = [&](const Spans& spans) {
    Time previous = analysis.recording.begin;
    for (const Span* span : spans) {
      const Interval interval = analysis.clipped(*span);
      json.value(interval.start - std::exchange(previous, interval.start));
      json.value(interval.length());
      json.value(labels.index_of(span->work));
      json.value((on_path[analysis.index_of(span)] ? critical : 0) | (span->failed ? failed : 0) |
                 (span->running ? running : 0) | (span->kind == Kind::wait ? waiting : 0));
    }
  };
  json.key("rows").objects(lay_out(analysis), [&](const Row& row) {
    json.field("device", row.device);
    json.field("name", row.name);
    json.key("spans").array([&] { write_spans(row.spans); });
    json.key("steps").array([&] { write_spans(row.steps); });
  });
  labels.write(json.key("labels"));
}

Interval bucket_of(Interval extent, Time index) {
  const auto edge = [&](Time place) {
    return extent.start +
           static_cast<Time>(share(place, buckets) * static_cast<double>(extent.length()));
  };
  return {edge(index), edge(index + 1)};
}

// The highest level in each bucket. Before the first that was recorded, the level is unknown.
template <class Level>
void write_levels(JsonWriter& json, Interval extent, const Spans& levels, Level level_of,
                  std::uint64_t at_end) {
  json.array([&] {
    std::optional<std::uint64_t> current;
    if (levels.empty()) current = at_end;
    auto next = levels.begin();
    for (Time index = 0; index < buckets; ++index) {
      const Interval bucket = bucket_of(extent, index);
      std::optional<std::uint64_t> highest = current;
      for (; next != levels.end() && (*next)->start <= bucket.end; ++next) {
        current = level_of(**next);
        highest = (*next)->start < bucket.start ? current : std::max(highest, current);
      }
      highest ? json.value(*highest) : json.raw("null");
    }
  });
}

void write_series(JsonWriter& json, const Analysis& analysis, Interval extent, std::size_t index) {
  const DeviceTimeline& device = analysis.devices[index];
  const PoolStatistics& pool = analysis.recording.devices[index].pool;
  json.key("busy").array([&] {
    for (Time place = 0; place < buckets; ++place) {
      const Interval bucket = bucket_of(extent, place);
      json.value(static_cast<int>(1000 * share(device.busy.overlap(bucket), bucket.length())) /
                 1000.0);
    }
  });
  write_levels(
      json.key("used"), extent, device.levels, [](const Span& span) { return span.work.bytes; },
      pool.bytes_in_use);
  write_levels(
      json.key("reserved"), extent, device.levels, [](const Span& span) { return span.reserved; },
      pool.bytes_reserved);
}

}  // namespace

std::string to_html(const PerformanceReport& report) {
  const Analysis& analysis = Analysis::of(report);
  const Interval extent{analysis.recording.begin, analysis.recording.end};
  JsonWriter json;
  json.object([&] {
    json.key("report").raw(to_json(report));
    json.field("duration", extent.length());
    write_rows(json, analysis);
    json.key("delays").array([&] {
      for (const MissedDeadline& miss : report.missed_deadlines) json.value(describe_delay(miss));
    });
    json.key("series").array([&] {
      for (std::size_t device = 0; device < analysis.devices.size(); ++device) {
        json.object([&] { write_series(json, analysis, extent, device); });
      }
    });
  });
  constexpr std::string_view place = "/* data */";
  std::string page(report_page);
  return page.replace(page.find(place), place.size(), json.take());
}

}  // namespace headrace::monitor
