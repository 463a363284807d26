#include <algorithm>
#include <map>
#include <utility>

#include "base/log.hpp"
#include "base/timer.hpp"
#include "runtime/context_state.hpp"
#include "runtime/diagnosis/stalls.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

// So a stall is logged at most a quarter of the patience late.
constexpr int looks_per_patience = 4;

struct Watchdog {
  /// Where a stream with work was, and for how many looks since.
  struct Sighting {
    std::uint64_t completed = 0;
    int repeats = 0;
  };

  std::weak_ptr<ContextState> context;
  Clock::duration patience;
  std::map<std::uint64_t, Sighting> sightings = {};

  void schedule() && {
    const Clock::duration shortest = std::chrono::milliseconds(1);
    const Clock::time_point due = Clock::now() + std::max(patience / looks_per_patience, shortest);
    call_at(due, [self = std::move(*this)]() mutable { std::move(self).look(); });
  }

  void look() && {
    const std::shared_ptr<ContextState> alive = context.lock();
    if (!alive) return;
    std::map<std::uint64_t, Sighting> current;
    std::string stuck;
    for (const auto& stream : alive->streams()) {
      const Progress& progress = *stream->progress();
      Sighting sighting{progress.completed.value()};
      if (sighting.completed >= stream->submitted()) continue;
      const auto earlier = sightings.find(progress.id);
      if (earlier != sightings.end() && earlier->second.completed == sighting.completed) {
        sighting.repeats = std::min(earlier->second.repeats, looks_per_patience) + 1;
      }
      if (sighting.repeats == looks_per_patience && stuck.empty()) stuck = progress.name;
      current.emplace(progress.id, sighting);
    }
    sightings = std::move(current);
    if (!stuck.empty()) {
      const std::string stalls = describe_stalls(*alive);
      log_message(LogLevel::warning, "stream \"{}\" on {} has made no progress for {} ms\n{}",
                  stuck, alive->properties().id, patience / std::chrono::milliseconds(1),
                  stalls.empty() ? "it is not blocked: its work is still running" : stalls);
    }
    std::move(*this).schedule();
  }
};

}  // namespace

void start_watchdog(const std::shared_ptr<ContextState>& context, Clock::duration patience) {
  Watchdog{context, patience}.schedule();
}

}  // namespace headrace::detail
