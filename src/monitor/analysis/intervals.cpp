#include "monitor/analysis/intervals.hpp"

#include <algorithm>
#include <limits>

namespace headrace::monitor {

using trace::Time;

Intervals::Intervals(std::vector<Interval> intervals) {
  std::ranges::sort(intervals, {}, &Interval::start);
  for (const Interval& interval : intervals) append(interval);
}

void Intervals::append(Interval interval) {
  if (interval.length() <= 0) return;
  if (parts_.empty() || parts_.back().end < interval.start) return parts_.push_back(interval);
  parts_.back().end = std::max(parts_.back().end, interval.end);
}

Time Intervals::length() const {
  Time total = 0;
  for (const Interval& part : parts_) total += part.length();
  return total;
}

Time Intervals::overlap(Interval interval) const {
  Time total = 0;
  for (auto part = std::ranges::upper_bound(parts_, interval.start, {}, &Interval::end);
       part != parts_.end() && part->start < interval.end; ++part) {
    total += std::min(part->end, interval.end) - std::max(part->start, interval.start);
  }
  return total;
}

Intervals Intervals::operator|(const Intervals& other) const {
  Intervals result;
  auto theirs = other.parts_.begin();
  for (const Interval& part : parts_) {
    for (; theirs != other.parts_.end() && theirs->start < part.start; ++theirs)
      result.append(*theirs);
    result.append(part);
  }
  for (; theirs != other.parts_.end(); ++theirs) result.append(*theirs);
  return result;
}

Intervals Intervals::operator&(const Intervals& other) const {
  Intervals result;
  auto ours = parts_.begin();
  auto theirs = other.parts_.begin();
  while (ours != parts_.end() && theirs != other.parts_.end()) {
    result.append({std::max(ours->start, theirs->start), std::min(ours->end, theirs->end)});
    ++(ours->end < theirs->end ? ours : theirs);
  }
  return result;
}

Intervals Intervals::operator-(const Intervals& other) const {
  Intervals outside;
  Time start = 0;
  for (const Interval& part : other.parts_) {
    outside.append({start, part.start});
    start = part.end;
  }
  outside.append({start, std::numeric_limits<Time>::max()});
  return *this & outside;
}

}  // namespace headrace::monitor
