#include "executor/gpu/captures.hpp"

#include <algorithm>

namespace headrace::compiler {
namespace {

// Each stream that runs the plan has an arena of its own, and now and then that moves.
constexpr std::size_t max_places = 16;
// A capture costs as much as several runs, so a shape that comes once or twice gets none.
constexpr int runs_before_capture = 2;

}  // namespace

Captures::Place& Captures::visit(const driver::Region& arena) {
  const auto found = std::ranges::find_if(places_, [&](const Place& place) {
    return place.offset == arena.offset && place.memory.lock().get() == arena.memory;
  });
  if (found != places_.end()) {
    places_.splice(places_.begin(), places_, found);
  } else {
    if (places_.size() == max_places) places_.pop_back();
    places_.push_front({arena.memory->weak_from_this(), arena.offset});
  }
  return places_.front();
}

Captures::Choice Captures::choose(const driver::Region& arena) {
  const std::lock_guard lock(mutex_);
  Place& place = visit(arena);
  if (place.replay) return {.replay = place.replay};
  return {.capture = ++place.runs >= runs_before_capture};
}

void Captures::add(const driver::Region& arena, std::shared_ptr<const driver::Replay> replay) {
  const std::lock_guard lock(mutex_);
  visit(arena).replay = std::move(replay);
}

}  // namespace headrace::compiler
