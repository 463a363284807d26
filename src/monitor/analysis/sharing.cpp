#include "monitor/analysis/sharing.hpp"

#include <algorithm>
#include <iterator>
#include <tuple>

namespace headrace::monitor {

Sharing::Sharing(const Analysis& analysis, std::size_t device)
    : obeys_priority_(analysis.recording.devices[device].obeys_priority) {
  const std::string& hardware = analysis.recording.devices[device].hardware;
  for (std::size_t other = 0; other < analysis.devices.size(); ++other) {
    const bool competes =
        !hardware.empty() && analysis.recording.devices[other].hardware == hardware;
    if (other != device && !competes) continue;
    const auto earlier = std::ssize(work_);
    std::ranges::copy_if(analysis.devices[other].work, std::back_inserter(work_),
                         [](const Span* span) { return is_stream_work(span->kind); });
    std::ranges::inplace_merge(work_, work_.begin() + earlier, {}, &Span::start);
  }

  std::vector<std::tuple<Time, int, int>> changes;  // When, at which priority, and by how many.
  for (const Span* span : work_) {
    if (!computes(*span) || span->duration() <= 0) continue;
    changes.emplace_back(span->start, priority_of(*span), 1);
    changes.emplace_back(span->end, priority_of(*span), -1);
  }
  std::ranges::sort(changes);
  std::map<int, int> running;
  Time since = 0;
  for (const auto& [time, priority, change] : changes) {
    if (!running.empty() && time > since && (obeys_priority_ || running.begin()->second == 1)) {
      std::vector<Turn>& turns = turns_[running.begin()->first];
      const double before =
          turns.empty()
              ? 0
              : turns.back().before + share(turns.back().interval.length(), turns.back().count);
      turns.push_back({{since, time}, running.begin()->second, before});
    }
    since = time;
    running[priority] += change;
    if (running[priority] == 0) running.erase(priority);
  }
}

double Sharing::own_time(const Span& span, Interval interval) const {
  if (span.kind != Kind::step && !computes(span)) return static_cast<double>(interval.length());
  const auto found = turns_.find(priority_of(span));
  if (found == turns_.end()) return 0;
  const auto until = [&turns = found->second](Time time) {
    const auto next = std::ranges::upper_bound(
        turns, time, {}, [](const Turn& turn) { return turn.interval.start; });
    if (next == turns.begin()) return 0.0;
    const Turn& turn = next[-1];
    return turn.before + share(std::min(time, turn.interval.end) - turn.interval.start, turn.count);
  };
  return until(interval.end) - until(interval.start);
}

}  // namespace headrace::monitor
