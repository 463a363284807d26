#include "execution/group/balancer.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

namespace headrace::detail {
namespace {

// A batch is handed out in at most this many lots for each device. Every new size of a part needs a
// new plan, so sizes should not follow each flicker of the measurements.
constexpr std::int64_t lots_per_device = 16;

double seconds(Balancer::Time::duration duration) {
  return std::max(0.0, std::chrono::duration<double>(duration).count());
}

}  // namespace

bool Balancer::Device::wants_probe(double size) const {
  return !dropped && running.empty() && passed_over >= probe_interval * pace.estimate(size);
}

double Balancer::Device::backlog(Time now) const {
  if (running.empty()) return 0;
  // A run that is late is expected to take as long again as it is late, so a stuck device repels.
  double total = std::abs(pace.estimate(running.front().portion.size()) - seconds(now - since));
  for (std::size_t index = 1; index < running.size(); ++index)
    total += pace.estimate(running[index].portion.size());
  return total;
}

void Balancer::add_again(const Portion& portion) {
  const auto is_later = [&](const Portion& each) { return each.request > portion.request; };
  waiting_.insert(std::ranges::find_if(waiting_, is_later), portion);
}

void Balancer::withdraw(std::uint64_t request) {
  std::erase_if(waiting_, [&](const Portion& each) { return each.request == request; });
}

std::vector<Placement> Balancer::place(Time now) {
  std::vector<Placement> placements;
  // Backlogs include the work that is left in the queue for a device that is full.
  std::vector<double> backlogs;
  backlogs.reserve(devices_.size());
  for (const Device& device : devices_) backlogs.push_back(device.backlog(now));

  auto next = waiting_.begin();
  while (next != waiting_.end() && std::ranges::any_of(devices_, &Device::has_room)) {
    const std::size_t placed = placements.size();
    if (next->rows > 1) {
      // Nothing overtakes a batch, or it might never find room on all its devices at once.
      if (!start_batch(*next, now, placements)) break;
    } else {
      const std::optional<std::size_t> best = choose(next->size(), backlogs);
      if (!best) break;
      if (!devices_[*best].has_room()) {
        backlogs[*best] += devices_[*best].pace.estimate(next++->size());
        continue;
      }
      start(placements.emplace_back(Placement{*best, *next}), now);
    }
    for (std::size_t index = placed; index < placements.size(); ++index) {
      const auto& [device, portion] = placements[index];
      backlogs[device] += devices_[device].pace.estimate(portion.size());
    }
    next = waiting_.erase(next);
  }
  return placements;
}

bool Balancer::may_get_work(const Device& device) const {
  const auto is_fit = [](const Device& each) { return !each.dropped && each.rest == 0; };
  return is_fit(device) || (!device.dropped && std::ranges::none_of(devices_, is_fit));
}

// A device with no measurement is always due for a probe, and gets nothing more until that ends.
std::optional<std::size_t> Balancer::choose(double size,
                                            const std::vector<double>& backlogs) const {
  std::optional<std::size_t> best;
  double earliest = std::numeric_limits<double>::infinity();
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    const Device& device = devices_[index];
    if (!may_get_work(device)) continue;
    if (device.wants_probe(size)) return index;
    if (!device.pace.known()) continue;
    if (const double finish = backlogs[index] + device.pace.estimate(size); finish < earliest) {
      earliest = finish;
      best = index;
    }
  }
  return best;
}

std::vector<std::int64_t> Balancer::divide_rows(const Portion& batch) const {
  std::vector<std::size_t> live;
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    if (may_get_work(devices_[index])) live.push_back(index);
  }
  const std::int64_t lots = std::min(batch.rows, lots_per_device * std::ssize(live));
  const double lot_size = batch.size() / static_cast<double>(lots);
  const bool measured =
      std::ranges::all_of(live, [&](std::size_t index) { return devices_[index].pace.known(); });
  // Throughput depends on the size of the part, which is likely to be as it was last time.
  std::vector<double> lot_times(devices_.size(), 1);
  for (const std::size_t index : live) {
    const double part = std::max(lot_size, devices_[index].share * batch.size());
    if (measured) lot_times[index] = devices_[index].pace.estimate(part) * lot_size / part;
  }

  std::vector<std::int64_t> counts(devices_.size());
  const auto finish = [&](std::size_t index) {
    const bool probe = counts[index] == 0 && devices_[index].wants_probe(lot_size);
    return probe ? 0 : lot_times[index] * static_cast<double>(counts[index] + 1);
  };
  for (std::int64_t lot = 0; lot < lots; ++lot) ++counts[std::ranges::min(live, {}, finish)];

  std::int64_t lots_dealt = 0;
  std::int64_t rows_dealt = 0;
  for (std::int64_t& count : counts) {
    lots_dealt += count;
    const std::int64_t end = batch.rows / lots * lots_dealt + batch.rows % lots * lots_dealt / lots;
    count = end - std::exchange(rows_dealt, end);
  }
  return counts;
}

bool Balancer::start_batch(const Portion& batch, Time now, std::vector<Placement>& placements) {
  const std::vector<std::int64_t> rows = divide_rows(batch);
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    if (rows[index] != 0 && !devices_[index].has_room()) return false;
  }
  Portion part = batch;
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    part.rows = rows[index];
    devices_[index].share = part.size() / batch.size();
    if (part.rows != 0) start(placements.emplace_back(Placement{index, part}), now);
    part.first_row += part.rows;
  }
  return true;
}

void Balancer::start(const Placement& placement, Time now) {
  Device& device = devices_[placement.device];
  const bool alone = device.running.empty();
  if (alone) device.since = now;
  device.running.push_back({placement.portion, alone});
}

void Balancer::end(const Placement& placement, Time now, bool succeeded) {
  Device& device = devices_[placement.device];
  const auto run = std::ranges::find(device.running, placement.portion, &Started::portion);
  // One that is cancelled ends out of turn, and has had none of the device's time.
  if (run == device.running.begin()) {
    const double taken = seconds(now - device.since);
    device.since = std::max(now, device.since);
    if (succeeded) {
      device.pace.record(placement.portion.size(), taken, run->alone);
      for (Device& other : devices_) other.passed_over += taken;
    }
  }
  device.passed_over = 0;
  device.running.erase(run);
  for (Device& other : devices_) {
    if (&other != &device && other.rest > 0) --other.rest;
  }
  if (succeeded) device.failures = device.rest = 0;
}

void Balancer::blame(std::size_t device) {
  Device& blamed = devices_[device];
  blamed.failures = std::min(blamed.failures + 1, failures_before_rest);
  if (blamed.failures == failures_before_rest) blamed.rest = runs_per_rest;
}

bool Balancer::has_devices() const { return !std::ranges::all_of(devices_, &Device::dropped); }

bool Balancer::is_waiting(std::uint64_t request) const {
  return std::ranges::find(waiting_, request, &Portion::request) != waiting_.end();
}

bool Balancer::is_holding_back() const {
  const auto is_idle = [](const Device& each) { return !each.dropped && each.running.empty(); };
  return !waiting_.empty() && std::ranges::any_of(devices_, is_idle);
}

}  // namespace headrace::detail
