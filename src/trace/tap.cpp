#include "trace/tap.hpp"

#include <algorithm>
#include <mutex>

namespace headrace::trace {

void Tap::write(const Facts& facts, const TrackPointer& track) noexcept {
  for (const Sink& sink : sinks_) {
    if (facts.start < sink.ring->off_since) sink.ring->write(facts, track, sink.device);
  }
}

void Tap::record(const Facts& facts, const TrackPointer& track) noexcept {
  const std::lock_guard guard(record_lock());
  write(facts, track);
}

std::uint64_t Tap::next_sequence() noexcept {
  static std::atomic<std::uint64_t> last = 0;
  return ++last;
}

void Tap::open(const Facts& facts) noexcept {
  const std::lock_guard guard(record_lock());
  open_.emplace(facts.sequence, facts);
}

void Tap::close(std::uint64_t sequence, Time end, bool failed) noexcept {
  decltype(open_)::node_type entry;  // Freed after the lock.
  const std::lock_guard guard(record_lock());
  entry = open_.extract(sequence);
  if (!entry) return;
  Facts& facts = entry.mapped();
  facts.end = std::max(end, facts.start);
  facts.failed = failed;
  write(facts, {});
}

void Tap::list_open(std::vector<Span>& spans) const {
  const std::lock_guard guard(record_lock());
  for (const auto& entry : open_) spans.push_back({entry.second, nullptr});
}

void Tap::attach(Ring& ring, std::uint32_t device) {
  {
    const std::lock_guard guard(record_lock());
    sinks_.push_back({&ring, device});
  }
  update();
}

void Tap::detach(const Ring& ring) noexcept {
  {
    const std::lock_guard guard(record_lock());
    std::erase_if(sinks_, [&](const Sink& sink) { return sink.ring == &ring; });
  }
  update();
}

void Tap::update() noexcept {
  const std::lock_guard guard(record_lock());
  active_ = std::ranges::any_of(
      sinks_, [](const Sink& sink) { return sink.ring->off_since == Ring::never; });
}

}  // namespace headrace::trace
