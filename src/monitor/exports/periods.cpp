#include "base/fail.hpp"
#include "monitor/analysis/analysis.hpp"

namespace headrace {

DevicePeriods PerformanceReport::periods(std::size_t device) const {
  const detail::Analysis& analysis = detail::Analysis::of(*this);
  if (device >= analysis.devices.size())
    reject("the report has {} devices, so none is number {}", analysis.devices.size(), device);
  // The record's clock starts as the steady one, and drifts from it.
  const auto offset =
      std::chrono::steady_clock::now().time_since_epoch() - std::chrono::nanoseconds(trace::now());
  const auto convert = [&](const monitor::Intervals& intervals) {
    DevicePeriods::List list;
    for (const auto& [start, end] : intervals.parts())
      list.emplace_back(offset + std::chrono::nanoseconds(start),
                        offset + std::chrono::nanoseconds(end));
    return list;
  };
  return {convert(analysis.devices[device].observed), convert(analysis.devices[device].busy)};
}

}  // namespace headrace
