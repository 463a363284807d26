#include "monitor/contention.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <fstream>
#include <numeric>
#include <sstream>

namespace headrace::monitor {
namespace {

// A quiet machine stays well inside each of these, and a competitor for one core of two does not.
constexpr double most_trial_spread = 1.25;
constexpr double least_core_share = 0.8;
constexpr double most_foreign_share = 0.25;
// A block that takes this many times the median has lost its core. Slower cores stay under it.
constexpr double longest_block = 4;

double median_of(std::vector<double>& values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

bool is_unsteady(std::vector<double> trial_seconds) {
  const double median = median_of(trial_seconds);
  return median > most_trial_spread * std::ranges::min(trial_seconds);
}

bool lacked_cores(std::vector<double> block_seconds, std::size_t workers, double seconds) {
  const double median = median_of(block_seconds);
  double computing = 0;
  for (const double block : block_seconds)
    computing += block > longest_block * median ? median : block;
  return computing < least_core_share * static_cast<double>(workers) * seconds;
}

std::optional<CoreTimes> CoreTimes::parse(const std::string& stat, double ticks_per_second) {
  // user, nice, system, idle, iowait, irq, softirq, and the time that a hypervisor took.
  std::array<double, 8> ticks{};
  std::istringstream words(stat);
  std::string title;
  words >> title;
  for (double& each : ticks) words >> each;
  if (!words || title != "cpu") return {};
  const double all = std::reduce(ticks.begin(), ticks.end());
  return CoreTimes{all / ticks_per_second, (all - ticks[3] - ticks[4]) / ticks_per_second};
}

std::optional<CoreTimes> CoreTimes::now() {
  std::string line;
  std::ifstream file("/proc/stat");
  std::getline(file, line);
  std::optional<CoreTimes> times = parse(line, static_cast<double>(sysconf(_SC_CLK_TCK)));
  if (times) times->own = static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
  return times;
}

bool others_were_busy(const CoreTimes& before, const CoreTimes& after) {
  const double all = after.all - before.all;
  const double foreign = (after.busy - before.busy) - (after.own - before.own);
  return all > 0 && foreign > most_foreign_share * all;
}

}  // namespace headrace::monitor
