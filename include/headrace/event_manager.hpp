#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "headrace/event.hpp"
#include "headrace/export.hpp"
#include "headrace/future.hpp"
#include "headrace/stream.hpp"

namespace headrace {

struct NamedEvent {
  std::string name;
  Event event;
};

struct EventStatistics {
  std::uint64_t created = 0;
  std::size_t pending = 0;
  std::uint64_t timings = 0;  ///< Calls of `time` that have succeeded.
  std::chrono::nanoseconds total_time = {};
  std::chrono::nanoseconds longest_time = {};
};

/// Names events and times work with them. Copies share the record.
class HEADRACE_API EventManager {
 public:
  EventManager();

  /// Records an event in the stream.
  Event create(const Stream& stream, std::string name = {}) const;
  /// The events that have not finished, oldest first.
  std::vector<NamedEvent> list() const;

  /// Calls `submit` now, and gives the device time of the work that it queues in the stream.
  Future<std::chrono::nanoseconds> time(const Stream& stream,
                                        const std::function<void()>& submit) const;

  EventStatistics statistics() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headrace
