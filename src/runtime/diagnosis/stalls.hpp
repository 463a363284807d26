#pragma once

#include <memory>
#include <string>

#include "base/spin.hpp"
#include "headrace/detail/fwd.hpp"

namespace headrace::detail {

/// See `Context::describe_stalls`. It follows waits into the streams of other contexts.
std::string describe_stalls(ContextState& context);

/// While the context lives, logs its stalls when a stream with work has finished none of it for
/// `patience`: once for each time that the stream gets stuck.
void start_watchdog(const std::shared_ptr<ContextState>& context, Clock::duration patience);

}  // namespace headrace::detail
