#pragma once

#include <vector>

#include "trace/clock.hpp"

namespace headrace::monitor {

struct Interval {
  trace::Time start = 0, end = 0;

  trace::Time length() const { return end - start; }
};

/// A set of moments, as intervals that are in order, not empty, and do not touch.
class Intervals {
 public:
  Intervals() = default;
  /// The union of intervals in any order.
  explicit Intervals(std::vector<Interval> intervals);

  /// Adds one that starts no earlier than any so far.
  void append(Interval interval);

  const std::vector<Interval>& parts() const { return parts_; }
  trace::Time length() const;
  /// How much of the interval lies in the set.
  trace::Time overlap(Interval interval) const;

  Intervals operator|(const Intervals& other) const;
  Intervals operator&(const Intervals& other) const;
  Intervals operator-(const Intervals& other) const;

 private:
  std::vector<Interval> parts_;
};

}  // namespace headrace::monitor
