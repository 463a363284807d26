#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/spin.hpp"
#include "headrace/detail/fwd.hpp"

namespace headrace::detail {

/// Work outside the streams that can be blocked too.
class StallSource {
 public:
  /// The names of the streams that are blocked, by their ids.
  using BlockedStreams = std::map<std::uint64_t, std::string>;

  virtual ~StallSource() = default;
  /// A line for each piece of work that is blocked.
  virtual std::string describe_blocked(const BlockedStreams& streams) = 0;
  /// A count that changes with every step forward; absent while no work waits.
  virtual std::optional<std::uint64_t> progress_while_waiting() = 0;
};

/// See `Context::describe_stalls`. It follows waits into the streams of other contexts.
std::string describe_stalls(ContextState& context);

/// While the context lives, logs its stalls when a stream or a source with work has made no
/// progress for `patience`: once for each time that it gets stuck.
void start_watchdog(const std::shared_ptr<ContextState>& context, Clock::duration patience);

}  // namespace headrace::detail
