#pragma once

#include <cstddef>
#include <functional>

#include "headrace/export.hpp"

namespace headrace {

/// More threads than this gain little on work that waits for the disk or for fresh pages.
inline constexpr std::size_t most_loading_threads = 4;

/// Calls `work(item, thread)` for each item under `count`, starting them in order. `thread` is
/// under `most_threads`, and is 0 for the caller. It is for loading and compiling, which may block
/// and so cannot use the compute workers. Host threads help the caller if they are free; it never
/// waits for one to come. Each thread yields to urgent work before an item. After an exception no
/// more items start, and the first is thrown. `threads` is the user's limit on how many take part,
/// unless it is 0.
HEADRACE_INTERNAL void parallel_for(std::size_t count, std::size_t threads,
                                    const std::function<void(std::size_t, std::size_t)>& work,
                                    std::size_t most_threads = most_loading_threads);

}  // namespace headrace
