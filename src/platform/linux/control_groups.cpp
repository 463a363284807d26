#include "platform/linux/control_groups.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>

namespace headrace::platform {
namespace {

// Version 2 has "max" for no limit, which does not parse.
std::optional<std::size_t> first_number(const std::string& newer, const std::string& older) {
  std::size_t value = 0;
  if (std::ifstream(newer) >> value || std::ifstream(older) >> value) return value;
  return std::nullopt;
}

std::optional<double> quota_of_group(const std::string& folder) {
  double quota = 0;
  double period = 0;
  // Version 1 has -1 for no quota.
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

std::optional<std::size_t> memory_limit_of_group(const std::string& folder) {
  // Version 1 has nearly 2^63 for no limit.
  constexpr std::size_t no_limit_from = std::size_t{1} << 62;
  const auto limit = first_number(folder + "/memory.max", folder + "/memory.limit_in_bytes");
  return limit < no_limit_from ? limit : std::nullopt;
}

std::optional<std::size_t> memory_left_in_group(const std::string& folder) {
  const std::optional<std::size_t> limit = memory_limit_of_group(folder);
  if (!limit) return std::nullopt;
  const std::size_t used =
      first_number(folder + "/memory.current", folder + "/memory.usage_in_bytes").value_or(0);
  // Version 1 has both keys. "total_inactive_file" counts the groups below too, and comes later.
  std::size_t droppable = 0;
  std::ifstream statistics(folder + "/memory.stat");
  std::size_t value = 0;
  for (std::string key; statistics >> key >> value;) {
    if (key == "inactive_file" || key == "total_inactive_file") droppable = value;
  }
  return *limit - std::min(*limit, used - std::min(used, droppable));
}

template <class T>
std::optional<T> tightest_of(const ControlGroups& groups, const std::string& controller,
                             std::optional<T> (*read)(const std::string& folder)) {
  std::optional<T> tightest;
  std::istringstream lines(groups.membership);
  for (std::string line; std::getline(lines, line);) {
    // "id:controllers:path", where version 2 names no controllers.
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() &&
        ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    const std::string mount = controllers.empty() ? groups.root : groups.root + "/" + controller;
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      const std::optional<T> limit = read(mount + path);
      if (limit && (!tightest || *limit < *tightest)) tightest = limit;
      if (path.find('/') == std::string::npos) break;
    }
  }
  return tightest;
}

}  // namespace

ControlGroups ControlGroups::own() {
  std::ostringstream membership;
  membership << std::ifstream("/proc/self/cgroup").rdbuf();
  return {membership.str(), "/sys/fs/cgroup"};
}

std::optional<double> ControlGroups::cpu_quota() const {
  return tightest_of(*this, "cpu", quota_of_group);
}

std::optional<std::size_t> ControlGroups::memory_limit() const {
  return tightest_of(*this, "memory", memory_limit_of_group);
}

std::optional<std::size_t> ControlGroups::memory_left() const {
  return tightest_of(*this, "memory", memory_left_in_group);
}

}  // namespace headrace::platform
