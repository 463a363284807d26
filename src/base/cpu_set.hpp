#pragma once

// How much of the machine this process may use.

#include <cstddef>
#include <vector>

namespace headrace {

/// The cores in the process's affinity mask, as it was before OpenMP bound any thread.
std::vector<int> allowed_cores();

/// How many threads can compute at once, by the affinity mask and the quota. At least 1.
std::size_t usable_core_count();

/// Restricts the calling thread to these cores, where the system allows it.
void pin_this_thread(const std::vector<int>& cores);

}  // namespace headrace
