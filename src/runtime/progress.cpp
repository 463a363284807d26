#include "runtime/progress.hpp"

#include <algorithm>
#include <thread>

#include "base/blocking.hpp"
#include "base/fail.hpp"
#include "runtime/stream/issued_work.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

// A waiter asks the device itself for this long, which saves two thread switches on short work:
// 0.1 to 0.3 ms in a virtual machine. But a device may need the very core that it polls on.
constexpr Clock::duration separate_poll_time = std::chrono::milliseconds(5);
constexpr Clock::duration shared_poll_time = std::chrono::microseconds(200);

constinit thread_local int announcements_here = 0;

std::shared_ptr<StreamState> stream_with_queue(const ProgressPoint& point) {
  point.refuse_orphan();
  if (point.passed() || !point.progress->has_queue) return nullptr;
  std::shared_ptr<StreamState> stream = point.progress->stream.lock();
  if (stream) stream->device().check_usable();
  return stream;
}

}  // namespace

bool ProgressPoint::poll() const {
  if (const auto stream = stream_with_queue(*this)) stream->issued_work()->poll(sequence);
  return passed();
}

void ProgressPoint::hurry() const {
  if (const auto stream = stream_with_queue(*this)) stream->issued_work()->hurry(sequence);
}

void ProgressPoint::refuse_self_wait() const {
  const StreamState* const running = StreamState::running_here();
  if (running != nullptr && running->progress() == progress && !passed()) {
    fail(ErrorCode::deadlock,
         "host work of stream \"{}\" waits for that same stream, which cannot go on until the work "
         "returns",
         progress->name);
  }
}

void ProgressPoint::note_host_wait() const noexcept {
  if (!progress || !progress->tap->active()) return;
  const trace::Time time = trace::now();
  progress->tap->record(
      {.kind = trace::Kind::host_wait, .start = time, .end = time, .cause = traced()});
}

void ProgressPoint::refuse_orphan() const {
  if (!orphaned()) return;
  fail(ErrorCode::unavailable,
       "stream \"{}\" had work pending at a fork, which runs in the parent only; use a new stream",
       progress->name);
}

Announcement::Announcement(Progress& progress, std::uint64_t sequence) noexcept {
  ++announcements_here;
  progress.announced = sequence;
}

Announcement::~Announcement() { --announcements_here; }

void ProgressPoint::catch_up() const noexcept {
  if (passed() || progress->announced < sequence) return;
  // The announcing thread may be this one, or one that a fork has left behind.
  if (announcements_here > 0 || progress->generation != process_generation()) return;
  while (!spin_until(std::chrono::microseconds(50), [this] { return passed(); })) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

bool ProgressPoint::poll_briefly(Timeout limit, const std::atomic<bool>& enough) const {
  if (const auto stream = stream_with_queue(*this)) {
    Clock::duration budget =
        stream->queue()->shares_the_host() ? shared_poll_time : separate_poll_time;
    if (compute_is_busy()) budget = Clock::duration::zero();
    spin_until(std::min(budget, limit.duration()),
               [&] { return enough || stream->issued_work()->poll(sequence); });
  }
  return passed();
}

bool ProgressPoint::wait(Timeout limit) const {
  if (passed()) return true;
  refuse_self_wait();
  note_host_wait();
  if (const auto stream = stream_with_queue(*this)) {
    if (stream->queue()->shares_the_host() && !limit.limited() &&
        progress->issued.reached(sequence)) {
      refuse_to_block_a_worker();
      if (const auto marker = stream->issued_work()->marker_after(sequence)) marker->sleep();
    }
    const Clock::time_point start = Clock::now();
    if (poll_briefly(limit, false)) return true;
    stream->issued_work()->hurry(sequence);
    if (limit.limited()) limit = limit.duration() - (Clock::now() - start);
  }
  return progress->completed.wait(sequence, limit);
}

void ProgressPoint::when_passed(const std::function<void()>& function) const {
  hurry();
  if (passed() || !progress->completed.subscribe(sequence, function)) function();
}

}  // namespace headrace::detail
