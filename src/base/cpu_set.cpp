#include "base/cpu_set.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

namespace headrace {
namespace {

std::optional<double> quota_of_group(const std::string& folder) {
  double quota = 0;
  double period = 0;
  // Version 2 has "max 100000" for no quota, which does not parse; version 1 has -1.
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return quota / period;
}

}  // namespace

std::vector<int> allowed_cores() {
  std::vector<int> cores;
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(getpid(), sizeof(set), &set) == 0) {
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (CPU_ISSET(core, &set)) cores.push_back(core);
    }
  }
#endif
  if (cores.empty()) {
    cores.resize(std::max(1U, std::thread::hardware_concurrency()));
    std::iota(cores.begin(), cores.end(), 0);
  }
  return cores;
}

std::optional<double> cgroup_cpu_quota(const std::string& membership, const std::string& root) {
  std::optional<double> tightest;
  std::istringstream lines(membership);
  for (std::string line; std::getline(lines, line);) {
    // "id:controllers:path", where version 2 names no controllers.
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) {
      continue;
    }
    const std::string mount = controllers.empty() ? root : root + "/cpu";
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      const std::optional<double> quota = quota_of_group(mount + path);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      if (path.find('/') == std::string::npos) break;
    }
  }
  return tightest;
}

std::size_t usable_core_count() {
  std::size_t count = allowed_cores().size();
  std::ostringstream membership;
  membership << std::ifstream("/proc/self/cgroup").rdbuf();
  if (const auto quota = cgroup_cpu_quota(membership.str(), "/sys/fs/cgroup")) {
    count = std::min(count, static_cast<std::size_t>(std::lround(*quota)));
  }
  return std::max<std::size_t>(count, 1);
}

void pin_this_thread([[maybe_unused]] const std::vector<int>& cores) {
#ifdef __linux__
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int core : cores) CPU_SET(core, &set);
  sched_setaffinity(0, sizeof(set), &set);
#endif
}

}  // namespace headrace
