#include "runtime/stream/issued_work.hpp"

#include <algorithm>
#include <functional>
#include <mutex>
#include <utility>

#include "runtime/memory/value_watch.hpp"
#include "runtime/stream/device_watcher.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

// In entries of the device's queue.
constexpr std::uint64_t marker_interval = 112;

/// Tells the waits on what the operation writes. True if there may be any.
bool announce_writes(const StreamState& stream, const StreamOperation& operation,
                     const std::shared_ptr<driver::Marker>& marker) {
  bool awaited = false;
  for (const Use& use : operation.uses) {
    ValueWatch* const watch = use.writes() ? use.allocation().value_watch(false) : nullptr;
    if (watch == nullptr) continue;
    if (stream.monitored()) watch->note_writer({stream.progress()->id, operation.sequence});
    if (operation.status.ok()) watch->issued(use, operation.written_word(), marker);
    awaited = awaited || watch->awaited();
  }
  return awaited;
}

/// For when a call has failed, and so it is not known how far the device has come. If this fails
/// too, the device is lost and runs nothing any more.
void drain(driver::Queue& queue) noexcept {
  try {
    queue.synchronize();
  } catch (...) {  // NOLINT(bugprone-empty-catch)
  }
}

std::shared_ptr<driver::Marker> try_record(driver::Queue& queue) noexcept {
  try {
    return queue.record(false);
  } catch (...) {
    return nullptr;
  }
}

}  // namespace

IssuedWork::IssuedWork(StreamState& stream)
    : stream_(stream),
      queue_(*stream.queue()),
      progress_(*stream.progress()),
      max_intervals_(queue_.depth() / marker_interval) {}

bool IssuedWork::await_room() {
  if (interval_ends_.size() < max_intervals_) return true;
  const std::uint64_t oldest = interval_ends_.front();
  if (!progress_.completed.reached(oldest) && !poll(oldest) &&
      !stream_.await_completed({stream_.progress(), oldest})) {
    return false;
  }
  interval_ends_.pop_front();
  return true;
}

// Under the lock. True if somebody is already waiting for this operation.
bool IssuedWork::publish_issued(std::uint64_t sequence) {
  bool wanted = false;
  for (; !wanted_later_.empty() && wanted_later_.front() <= sequence; wanted_later_.pop_back()) {
    wanted = true;
    std::pop_heap(wanted_later_.begin(), wanted_later_.end(), std::greater());
  }
  progress_.issued.publish(sequence);
  return wanted;
}

void IssuedWork::add(std::unique_ptr<StreamOperation> operation,
                     std::shared_ptr<driver::Marker> end_marker) noexcept {
  const std::uint64_t sequence = operation->sequence;
  if (operation->stage == StreamOperation::Stage::on_host) {
    // Host work ran with the queue drained and put nothing in it, so the device has no say.
    {
      const std::lock_guard guard(lock_);
      publish_issued(sequence);
    }
    stream_.retire(std::move(operation));
    return progress_.issued.notify();
  }
  std::shared_ptr<driver::Marker> marker = operation->marker();
  bool awaited = announce_writes(stream_, *operation, marker) || operation->traits.awaited;
  if (end_marker) marker = std::move(end_marker);

  std::unique_lock lock(lock_);
  operations_.push_back(std::move(operation));
  open_launches_ = nullptr;
  if (marker) marks_.push_back({sequence, std::move(marker)});
  finish_adding(std::move(lock), sequence, awaited);
}

bool IssuedWork::prepare_for_launch() {
  if (interval_ends_.size() >= max_intervals_) return false;
  if (!spare_launches_) {
    arguments_.resize(DirectLaunch::most_arguments);
    spare_launches_ = std::make_unique<IssuedLaunches>();
  }
  return true;
}

void IssuedWork::launch(const DirectLaunch& launch, std::uint64_t sequence) noexcept {
  const std::span bound(arguments_.data(), launch.arguments.size());
  for (std::size_t index = 0; index < bound.size(); ++index)
    bind_argument(launch.arguments[index], bound[index]);
  try {
    queue_.launch(launch.function, launch.shape, bound);
  } catch (...) {
    spare_launches_->add(launch, sequence);
    spare_launches_->status = Status(std::current_exception());
    stream_.fail(spare_launches_->status);
    return add(std::move(spare_launches_), nullptr);
  }
  std::unique_lock lock(lock_);
  if (open_launches_ == nullptr || !open_launches_->has_room_for(launch)) {
    open_launches_ = spare_launches_.get();
    operations_.push_back(std::move(spare_launches_));
  }
  open_launches_->add(launch, sequence);
  finish_adding(std::move(lock), sequence, false);
}

void IssuedWork::finish_adding(std::unique_lock<SpinLock> lock, std::uint64_t sequence,
                               bool awaited) noexcept {
  const bool newly_watched = !std::exchange(watched_, true);
  awaited = publish_issued(sequence) || awaited;
  lock.unlock();

  if (newly_watched) watch_device_work(stream_.shared_from_this());
  if (awaited) hurry(sequence);
  const std::uint64_t entries = queue_.entries();
  interval_ += std::max<std::uint64_t>(entries - std::exchange(entries_, entries), 1);
  if (interval_ >= marker_interval) {
    interval_ = 0;
    interval_ends_.push_back(sequence);
    look(false);
    marker_after(sequence);
  }
  progress_.issued.notify();
}

// Under the lock, for an operation that has been issued.
bool IssuedWork::is_pending(std::uint64_t sequence) const {
  return !operations_.empty() &&
         operations_.front()->sequence - operations_.front()->joined <= sequence;
}

std::shared_ptr<driver::Marker> IssuedWork::marker_after(std::uint64_t sequence) noexcept {
  std::unique_lock lock(lock_);
  if (!is_pending(sequence)) return nullptr;
  const auto first_from = [this](std::uint64_t least) {
    return std::partition_point(marks_.begin(), marks_.end(),
                                [&](const Mark& mark) { return mark.sequence < least; });
  };
  if (const auto mark = first_from(sequence); mark != marks_.end()) return mark->marker;
  // Read before recording, so the marker covers at least this much.
  const std::uint64_t issued = progress_.issued.value();
  open_launches_ = nullptr;
  ++recording_;
  lock.unlock();
  std::shared_ptr<driver::Marker> marker = try_record(queue_);
  --recording_;
  if (!marker) return nullptr;  // The watcher asks the queue itself, and meets a fault that lasts.
  lock.lock();
  if (is_pending(issued)) marks_.insert(first_from(issued), {issued, marker});
  return marker;
}

void IssuedWork::hurry(std::uint64_t sequence) noexcept {
  {
    const std::lock_guard guard(lock_);
    if (!progress_.issued.reached(sequence)) {
      if (!wanted_later_.empty() && wanted_later_.front() == sequence) return;
      wanted_later_.push_back(sequence);
      return std::push_heap(wanted_later_.begin(), wanted_later_.end(), std::greater());
    }
    wanted_ = std::max(wanted_.load(), sequence);
  }
  marker_after(sequence);
  hurry_device_watcher();
}

// Each question is a call of the driver. Mostly none or all have finished, so it asks about the
// first mark and the last before it bisects.
std::uint64_t IssuedWork::finished_marks() {
  std::uint64_t finished = 0, unfinished = UINT64_MAX;
  for (int asked = 0;; ++asked) {
    std::unique_lock lock(lock_);
    const auto first = std::ranges::upper_bound(marks_, finished, {}, &Mark::sequence);
    const std::ptrdiff_t count =
        std::ranges::lower_bound(marks_, unfinished, {}, &Mark::sequence) - first;
    if (count <= 0) return finished;
    const auto mark = first + (asked == 0 ? 0 : asked == 1 ? count - 1 : count / 2);
    const std::shared_ptr<driver::Marker> marker = mark->marker;
    const std::uint64_t sequence = mark->sequence;
    lock.unlock();
    (marker->finished() ? finished : unfinished) = sequence;
  }
}

void IssuedWork::retire_through(std::uint64_t sequence, const Status& failure) noexcept {
  std::vector<Mark> passed;  // Markers go back to the driver outside the lock.
  bool emptied = false;
  {
    const std::lock_guard guard(lock_);
    for (; !marks_.empty() && marks_.front().sequence <= sequence; marks_.pop_front()) {
      passed.push_back(std::move(marks_.front()));
    }
    for (; !operations_.empty() && operations_.front()->sequence <= sequence;
         operations_.pop_front()) {
      retiring_.push_back(std::move(operations_.front()));
    }
    emptied = operations_.empty();
    if (emptied) open_launches_ = nullptr;
  }
  if (retiring_.empty()) return;
  while (emptied && recording_ != 0) yield_thread();
  for (std::unique_ptr<StreamOperation>& operation : retiring_) {
    if (operation->status.ok()) operation->status = failure;
    stream_.retire(std::move(operation));
  }
  retiring_.clear();
  stream_.settle();
}

bool IssuedWork::has_operations() {
  const std::lock_guard guard(lock_);
  return !operations_.empty();
}

void IssuedWork::look(bool ask_queue) noexcept {
  if (looking_.exchange(true)) return;
  const std::uint64_t issued = progress_.issued.value();
  try {
    const bool drained = ask_queue && has_operations() && queue_.finished();
    retire_through(drained ? issued : finished_marks(), {});
  } catch (...) {
    const Status failure(std::current_exception());
    stream_.fail(failure);
    drain(queue_);  // Retiring frees the memory that the work uses.
    retire_through(issued, failure);
  }
  looking_ = false;
}

bool IssuedWork::poll(std::uint64_t sequence) noexcept {
  if (!progress_.issued.reached(sequence)) return false;
  if (!progress_.completed.reached(sequence)) {
    std::unique_lock lock(lock_);
    const bool marked = !marks_.empty() && marks_.back().sequence >= sequence;
    lock.unlock();
    look(!marked);
  }
  return progress_.completed.reached(sequence);
}

IssuedWork::Attention IssuedWork::watch(bool thorough) noexcept {
  const auto awaited = [this] { return !progress_.completed.reached(wanted_); };
  if (thorough) {
    // A stream that is being fed marks and retires its own work, and is best left alone.
    const std::uint64_t issued = progress_.issued.value();
    const bool fed = issued - std::exchange(issued_when_watched_, issued) >= marker_interval;
    if (!fed || awaited()) look(true);
    if (!fed) marker_after(issued);
  } else if (awaited()) {
    look(false);
  }
  const std::lock_guard guard(lock_);
  watched_ = !operations_.empty();
  if (!watched_) return Attention::none;
  return awaited() ? Attention::close : Attention::occasional;
}

}  // namespace headrace::detail
