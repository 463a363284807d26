#pragma once

#include <functional>

namespace headrace {

/// Runs `task` on a host thread, never inside this call and never on a compute worker. Tasks start
/// in order of priority (lower first), then of arrival. Threads are added while the others are
/// stuck, so a task that blocks holds up no other for long. What it throws is logged.
void post_to_host(int priority, std::function<void()> task);

/// Whether posted tasks are waiting for a thread.
bool host_tasks_waiting() noexcept;

}  // namespace headrace
