#pragma once

#include <cstddef>
#include <functional>

namespace headrace {

/// More threads than this gain little on work that waits for the disk or for fresh pages.
inline constexpr std::size_t most_sharing_threads = 4;

/// Calls `work(item, thread)` for each item under `count`, starting them in order, where `thread`
/// is under `most_sharing_threads`. It is for loading, which may block and so cannot use the
/// compute workers. Host threads help the caller if they are free; it never waits for one to come.
/// Each thread yields to urgent work before an item.
/// After an exception no more items start, and the first is thrown.
/// `threads` limits how many take part, unless it is 0.
void share_out(std::size_t count, std::size_t threads,
               const std::function<void(std::size_t, std::size_t)>& work);

}  // namespace headrace
