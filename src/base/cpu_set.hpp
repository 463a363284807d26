#pragma once

// How much of the machine this process may use.

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace headrace {

/// The cores in the process's affinity mask.
std::vector<int> allowed_cores();

/// The tightest CPU quota, in cores, of the control groups in `membership` (the text of
/// /proc/self/cgroup) and their ancestors under `root`.
std::optional<double> cgroup_cpu_quota(const std::string& membership, const std::string& root);

/// How many threads can compute at once, by the affinity mask and the quota. At least 1.
std::size_t usable_core_count();

/// Restricts the calling thread to these cores, where the system allows it.
void pin_this_thread(const std::vector<int>& cores);

}  // namespace headrace
