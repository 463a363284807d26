// Runs the streams' work, late and in any order that the rules allow.

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "stand_in/driver/state.hpp"

namespace stand_in {
namespace {

using std::chrono::microseconds;

// Two, so that work overlaps, and a kernel that spins does not stop every stream.
constexpr int executor_count = 2;
constexpr std::size_t queue_depth = 1024;
constexpr std::size_t harsh_queue_depth = 256;

bool is_blocking(const Stream& stream) { return (stream.flags & CU_STREAM_NON_BLOCKING) == 0; }

void add_legacy_order(Stream& stream, Work& work) {
  if (!is_blocking(stream)) return;
  const Stream* const legacy = stream.context->legacy.get();
  for (const std::shared_ptr<Stream>& other : driver().busy) {
    if (other.get() == &stream || other->context != stream.context) continue;
    if (&stream == legacy ? is_blocking(*other) : other.get() == legacy) {
      work.after.push_back(other->end());
    }
  }
}

bool can_start(const Stream& stream) {
  const Work& work = stream.queue.front();
  if (stream.running || !std::ranges::all_of(work.after, &Point::passed)) return false;
  const auto runs_callback = [](const auto& other) {
    return other->running && other->queue.front().is_callback;
  };
  if (work.is_callback && std::ranges::any_of(driver().busy, runs_callback)) return false;
  return !work.ready || stream.context->fault != CUDA_SUCCESS || work.ready();
}

void run_first(const std::shared_ptr<Stream>& stream) {
  stream->running = true;
  const Work& work = stream->queue.front();
  if (work.run && (stream->context->fault == CUDA_SUCCESS || work.survives_faults)) work.run();
  stream->running = false;
  stream->queue.pop_front();
  ++stream->completed;
  if (stream->queue.empty()) {
    std::erase(driver().busy, stream);
    stream->known.clear();  // All have passed, and two streams could keep each other alive.
  }
  ++driver().finished;
  driver().progressed.notify_all();
}

[[noreturn]] void execute() {
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  Driver& all = driver();
  std::minstd_rand random(std::random_device{}());
  std::vector<std::shared_ptr<Stream>> choices;
  for (std::unique_lock lock(all.mutex);; choices.clear()) {
    std::ranges::copy_if(all.busy, std::back_inserter(choices),
                         [](const auto& stream) { return can_start(*stream); });
    if (!choices.empty()) {
      if (choices.size() > 1) all.submitted.notify_one();
      run_first(choices[random() % choices.size()]);
    } else if (!all.busy.empty()) {
      // Nothing announces a store by the host to a value that is waited for.
      all.submitted.wait_for(lock, microseconds(500));
    } else {
      all.submitted.wait(lock);
      const Unlocked late;
      std::this_thread::sleep_for(microseconds(random() % 100));
    }
  }
}

}  // namespace

bool Point::passed() const { return !stream || stream->completed >= count; }

bool Stream::is_after(const Point& point) const {
  return point.passed() || point.stream.get() == this ||
         std::ranges::any_of(known, [&](const Point& mine) {
           return mine.stream == point.stream && mine.count >= point.count;
         });
}

void Stream::learn(const Point& point) {
  if (is_after(point)) return;
  std::erase_if(known,
                [&](const Point& old) { return old.passed() || old.stream == point.stream; });
  known.push_back(point);
}

void submit(Stream& stream, Work work) {
  if (stream.capture) {
    require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (!work.can_be_captured) violation("capturing %s is not modelled", Call::name());
    return stream.capture->nodes.push_back(std::move(work));
  }
  const std::shared_ptr<Stream> kept = stream.shared_from_this();
  const bool harsh = switches().harsh != 0;
  const std::size_t depth = harsh ? harsh_queue_depth : queue_depth;
  if (stream.queue.size() >= depth) {
    block_until("room in its stream's queue (unconfirmed)",
                [&] { return stream.queue.size() < depth; });
  }
  add_legacy_order(stream, work);
  for (const Point& point : work.after) stream.learn(point);
  if (work.on_submit) work.on_submit(stream);
  // With one work queue, any entry holds up all that come later.
  if (harsh) work.after.push_back(stream.context->last_submitted);
  if (stream.queue.empty()) {
    driver().busy.push_back(kept);
    driver().submitted.notify_one();
  }
  stream.queue.push_back(std::move(work));
  stream.context->last_submitted = stream.end();
}

void start_executors() {
  for (int index = 0; index < executor_count; ++index) std::thread(execute).detach();
}

}  // namespace stand_in
