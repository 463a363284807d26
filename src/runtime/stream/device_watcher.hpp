#pragma once

// One thread that notices when GPU work ends. It polls, because a driver's own callbacks are
// skipped after a fault and may not call the driver. With no work in any queue it sleeps.

#include <memory>

#include "headrace/detail/fwd.hpp"

namespace headrace::detail {

/// For each context with queues, before it has any.
void start_device_watcher();

/// Watches the stream until its device queue is empty.
void watch_device_work(std::shared_ptr<StreamState> stream);

/// Somebody has begun to wait for a watched stream.
void hurry_device_watcher();

}  // namespace headrace::detail
