#include "trace/ring.hpp"

#include <algorithm>
#include <mutex>

#include "platform/instructions.hpp"

namespace headrace::trace {
namespace {

constexpr std::size_t slots_per_turn = 128;
constexpr std::size_t prefetch_distance = 12;

}  // namespace

SpinLock& record_lock() noexcept {
  alignas(cache_line) static constinit SpinLock lock;
  return lock;
}

void Ring::write(const Facts& facts, const TrackPointer& track, std::uint32_t device) noexcept {
  Span& slot = slots_[next_];
  complete_since_ = std::max(complete_since_, slot.end);
  // Assigning a pointer that the slot already has touches no count.
  static_cast<Facts&>(slot) = facts;
  slot.track = track;
  slot.device = device;
  if (facts.kind == Kind::outcome) count_run(slot);
  ++written_;
  if (++next_ == slots_.size()) next_ = 0;
  if (next_ + prefetch_distance < slots_.size()) {
    const Span& ahead = slots_[next_ + prefetch_distance];
    platform::prefetch_for_writing(&ahead.work);
    platform::prefetch_for_writing(&ahead.end);
  }
}

void Ring::count_run(const Span& outcome) {
  if (outcome.device >= tallies_.size()) tallies_.resize(outcome.device + std::size_t{1});
  tallies_[outcome.device].by_stream.add(outcome.track->name, outcome.outcome);
  tallies_[outcome.device].by_name.add(outcome.work.label->name, outcome.outcome);
}

Ring::Contents Ring::read(Time since) const {
  Contents contents;
  std::unique_lock lock(record_lock());
  const std::uint64_t end = written_;
  contents.tallies = tallies_;
  lock.unlock();
  contents.spans.reserve(std::min<std::uint64_t>(end, slots_.size()));
  std::vector<Span> turn;  // Touching new memory under the lock would hold the writers up.
  turn.reserve(slots_per_turn);
  for (std::uint64_t position = 0; position < end;) {
    lock.lock();
    const std::uint64_t oldest = written_ - std::min<std::uint64_t>(written_, slots_.size());
    if (oldest > position) {
      contents.dropped += std::min(oldest, end) - position;
      contents.complete_since = complete_since_;
      position = oldest;
    }
    for (const auto stop = std::min(end, position + slots_per_turn); position < stop; ++position) {
      const Span& span = slots_[position % slots_.size()];
      if (span.end >= since) turn.push_back(span);
    }
    lock.unlock();
    std::ranges::move(turn, std::back_inserter(contents.spans));
    turn.clear();
  }
  return contents;
}

}  // namespace headrace::trace
