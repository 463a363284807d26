#include <algorithm>
#include <map>
#include <utility>

#include "base/log.hpp"
#include "base/text.hpp"
#include "base/timer.hpp"
#include "runtime/context_state.hpp"
#include "runtime/diagnosis/stalls.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

// So a stall is logged at most a quarter of the patience late.
constexpr int looks_per_patience = 4;

struct Watchdog {
  /// Where a stream or a source with work was, and for how many looks since.
  struct Sighting {
    std::uint64_t completed = 0;
    int repeats = 0;
  };

  /// A stream's id, or a source's address.
  using Sightings = std::map<std::pair<std::uint64_t, const StallSource*>, Sighting>;

  std::weak_ptr<ContextState> context;
  Clock::duration patience;
  Sightings sightings = {};

  void schedule() && {
    const Clock::duration shortest = std::chrono::milliseconds(1);
    const Clock::time_point due = Clock::now() + std::max(patience / looks_per_patience, shortest);
    call_at(due, [self = std::move(*this)]() mutable { std::move(self).look(); });
  }

  void look() && {
    const std::shared_ptr<ContextState> alive = context.lock();
    if (!alive) return;
    Sightings current;
    const auto just_got_stuck = [&](const Sightings::key_type& key, std::uint64_t completed) {
      Sighting& sighting = current[key] = {completed};
      const auto earlier = sightings.find(key);
      if (earlier != sightings.end() && earlier->second.completed == completed) {
        sighting.repeats = std::min(earlier->second.repeats, looks_per_patience) + 1;
      }
      return sighting.repeats == looks_per_patience;
    };
    std::string stuck;
    for (const auto& stream : alive->streams()) {
      const Progress& progress = *stream->progress();
      const std::uint64_t completed = progress.completed.value();
      if (completed >= stream->submitted()) continue;
      if (just_got_stuck({progress.id, nullptr}, completed) && stuck.empty()) {
        stuck = fmt::format("stream \"{}\"", printable(progress.name));
      }
    }
    for (const auto& source : alive->stall_sources()) {
      const std::optional<std::uint64_t> steps = source->progress_while_waiting();
      if (steps && just_got_stuck({0, source.get()}, *steps) && stuck.empty()) {
        stuck = "an ExecutionContext";
      }
    }
    sightings = std::move(current);
    if (!stuck.empty()) {
      const std::string stalls = describe_stalls(*alive);
      log_finding(
          LogLevel::warning,
          fmt::format("{} on {} has made no progress for {} ms\n{}", stuck, alive->properties().id,
                      patience / std::chrono::milliseconds(1),
                      stalls.empty() ? "it is not blocked: its work is still running" : stalls));
    }
    std::move(*this).schedule();
  }
};

}  // namespace

void start_watchdog(const std::shared_ptr<ContextState>& context, Clock::duration patience) {
  Watchdog{context, patience}.schedule();
}

}  // namespace headrace::detail
