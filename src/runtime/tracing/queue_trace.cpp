// The spans of a GPU stream. Timed markers go into the queue around the work, and are read when it
// is retired.

#include <algorithm>
#include <deque>
#include <mutex>

#include "runtime/context_state.hpp"
#include "runtime/stream/stream_state.hpp"
#include "runtime/tracing/device_clock.hpp"
#include "runtime/tracing/stream_trace.hpp"

namespace headrace::detail {
namespace {

class QueueTrace final : public StreamTrace {
 public:
  explicit QueueTrace(StreamState& stream)
      : StreamTrace(stream), queue_(*stream.queue()), clock_(stream.context().device_clock()) {}

  bool passed(const StreamOperation& operation) noexcept override {
    const trace::Time parked = parked_since(operation);
    // An operation that is skipped does no work, but its wait may be why a run was late.
    const bool runs = operation.status.ok();
    Entry entry{.facts = runs ? facts_of(operation) : trace::Facts()};
    if ((runs && record_links(operation)) || parked != 0) {
      const trace::Time submitted = operation.submitted_at;
      entry.wait = wait_of(operation, submitted != 0 ? submitted : trace::now(), 0);
    } else if (entry.facts.kind == trace::Kind::none) {
      return false;
    }
    const bool on_host = entry.facts.kind == trace::Kind::host;
    const Stamp stamp = on_host ? Stamp{trace::now()} : Stamp::in_queue(queue_);
    entry.stamps = {stamp, on_host ? Stamp() : Stamp{stamp}};
    const std::lock_guard guard(lock_);
    entries_.push_back(std::move(entry));
    return true;
  }

  void taken_up() noexcept override {
    const std::lock_guard guard(lock_);
    Entry& entry = entries_.back();
    entry.on_host = true;
    // Nothing will wait for the marker that was recorded before.
    entry.unused = std::move(entry.stamps[gates].marker);
    entry.stamps[start] = {trace::now()};
  }

  void step(const trace::Work* next) noexcept override {
    Stamp stamp = Stamp::in_queue(queue_);
    const std::lock_guard guard(lock_);
    entries_.back().stamps.push_back(std::move(stamp));
    entries_.back().steps.push_back(next != nullptr ? *next : trace::Work());
  }

  void count(const trace::Work& work) noexcept override {
    const std::lock_guard guard(lock_);
    entries_.back().facts.work.flops += work.flops;
    entries_.back().facts.work.bytes += work.bytes;
  }

  std::shared_ptr<driver::Marker> ended(const StreamOperation& /*operation*/) noexcept override {
    std::unique_lock lock(lock_);
    Entry& entry = entries_.back();
    Stamp stamp = entry.stamps[gates];
    lock.unlock();
    if (entry.on_host || entry.facts.kind == trace::Kind::host) {
      stamp = {trace::now()};
    } else if (entry.facts.kind != trace::Kind::none) {
      stamp = Stamp::in_queue(queue_);
    }
    lock.lock();
    entry.stamps.push_back(stamp);
    return stamp.marker;
  }

  void retiring(const StreamOperation& operation) noexcept override {
    std::unique_lock lock(lock_);
    Entry entry = entries_.front();  // It is listed as running until it has been recorded.
    lock.unlock();
    const bool began = entry.stamps[start].time != 0;
    clock_->resolve(entry.stamps);
    // The offset between the clocks may have moved since the stream's last span.
    trace::Time time = last_end_;
    entry.wait.start = std::max(entry.wait.start, time);
    for (Stamp& stamp : entry.stamps) time = stamp.time = std::max(stamp.time, time);
    last_end_ = time;
    entry.wait.end = entry.stamps[gates].time;
    if (entry.wait.work.label && entry.wait.duration() > 0) tap_->record(entry.wait, track_);
    entry.facts.failed = !operation.status.ok();
    if (began && entry.facts.kind != trace::Kind::none) record_work(entry);
    lock.lock();
    entries_.pop_front();
  }

  void list_running(std::vector<trace::Span>& spans) override {
    list_memory_wait(spans);
    std::unique_lock lock(lock_);
    if (entries_.empty()) {
      lock.unlock();
      return list_parked(spans, last_end_);
    }
    Entry entry = entries_.front();
    lock.unlock();
    Stamp& stamp = entry.stamps[start];
    if (stamp.time != 0 && (!stamp.marker || stamp.marker->finished())) {
      if (entry.facts.kind == trace::Kind::none) return;
      clock_->resolve({&stamp, 1});
      entry.facts.start = std::max(stamp.time, last_end_.load());
      spans.push_back({entry.facts, track_});
    } else if (entry.wait.work.label) {
      entry.wait.start = std::max(entry.wait.start, last_end_.load());
      spans.push_back({entry.wait, track_});
    }
  }

 private:
  // Places in an entry's stamps. The steps follow, and the end is last.
  static constexpr std::size_t gates = 0, start = 1, first_step = 2;

  struct Entry {
    trace::Facts facts;
    trace::Facts wait = {};  // With no label if there was nothing to wait for.
    std::vector<Stamp> stamps = {};
    std::vector<trace::Work> steps = {};  // One with no label is a gap between two.
    std::shared_ptr<driver::Marker> unused = {};
    bool on_host = false;
  };

  void record_work(Entry& entry) noexcept {
    for (std::size_t index = 0; index < entry.steps.size(); ++index) {
      if (!entry.steps[index].label) continue;
      tap_->record({.kind = trace::Kind::step,
                    .work = entry.steps[index],
                    .start = entry.stamps[first_step + index].time,
                    .end = entry.stamps[first_step + index + 1].time,
                    .sequence = entry.facts.sequence},
                   track_);
    }
    entry.facts.has_steps = !entry.steps.empty();
    entry.facts.start = entry.stamps[start].time;
    entry.facts.end = entry.stamps.back().time;
    tap_->record(entry.facts, track_);
  }

  driver::Queue& queue_;
  const std::shared_ptr<DeviceClock> clock_;
  std::atomic<trace::Time> last_end_ = 0;

  SpinLock lock_;              // Guards `entries_`.
  std::deque<Entry> entries_;  // For each traced operation from `passed` to `retiring`.
};

}  // namespace

std::unique_ptr<StreamTrace> make_queue_trace(StreamState& stream) {
  return std::make_unique<QueueTrace>(stream);
}

}  // namespace headrace::detail
