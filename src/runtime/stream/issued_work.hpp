#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "base/spin.hpp"
#include "runtime/stream/direct_launch.hpp"
#include "runtime/stream/operation.hpp"

namespace headrace::detail {

/// The operations of one stream that are in the device's queue, until they are seen to finish.
///
/// A marker after each would double the cost of a launch. So markers are recorded only now and
/// then, and where somebody waits. Whoever finds one finished retires all the operations before it:
/// the submitter in passing, a waiting thread, or the device watcher.
///
/// Once the last is retired, no thread calls the queue: if it was adopted, its owner may destroy
/// it.
class IssuedWork {
 public:
  explicit IssuedWork(StreamState& stream);

  /// For the issuer: false, with a wake arranged, while the device's queue is too full. A driver
  /// would block the submitter instead.
  bool await_room();
  /// It is not retired before `end_marker`, which may be null.
  void add(std::unique_ptr<StreamOperation> operation,
           std::shared_ptr<driver::Marker> end_marker) noexcept;

  /// For a thread that is about to become the issuer: whether `launch` may be called.
  bool prepare_for_launch();
  /// Gives the launch to the queue, as the operation with this number. A refusal fails the stream.
  void launch(const DirectLaunch& launch, std::uint64_t sequence) noexcept;

  /// A marker at or after this issued operation. Null if that has finished or the device has
  /// failed.
  std::shared_ptr<driver::Marker> marker_after(std::uint64_t sequence) noexcept;
  /// Has the watcher look out for this operation's end.
  void hurry(std::uint64_t sequence) noexcept;
  /// Asks the device, retires what has finished, and says whether this operation is among that.
  bool poll(std::uint64_t sequence) noexcept;

  enum class Attention { none, occasional, close };
  /// For the watcher: polls, and says how closely to go on. `thorough` covers unmarked work too.
  Attention watch(bool thorough) noexcept;

 private:
  struct Mark {
    std::uint64_t sequence;
    std::shared_ptr<driver::Marker> marker;
  };

  bool publish_issued(std::uint64_t sequence);
  void finish_adding(std::unique_lock<SpinLock> lock, std::uint64_t sequence,
                     bool awaited) noexcept;
  bool has_operations();
  bool is_pending(std::uint64_t sequence) const;
  std::uint64_t finished_marks();
  void retire_through(std::uint64_t sequence, const Status& failure) noexcept;
  void look(bool ask_queue) noexcept;

  StreamState& stream_;
  driver::Queue& queue_;
  Progress& progress_;
  std::atomic<std::uint64_t> wanted_ = 0;  // The latest operation that somebody waits for.
  std::atomic<int> recording_ = 0;     // Threads in the queue's `record`. It rises under the lock.
  std::atomic<bool> looking_ = false;  // Taken by the one thread that may retire.
  std::vector<std::unique_ptr<StreamOperation>> retiring_;  // That thread's own.
  std::uint64_t issued_when_watched_ = 0;                   // The watcher's own.

  // The issuer's own. The queue is counted in intervals of entries, each of which ends in a marker.
  const std::size_t max_intervals_;
  std::deque<std::uint64_t> interval_ends_;  // Their last operations, which may have finished.
  std::uint64_t interval_ = 0;               // Entries since the last of them.
  std::uint64_t entries_ = 0;                // The queue's count at the last operation.
  std::unique_ptr<IssuedLaunches> spare_launches_;
  std::vector<BoundArgument> arguments_;

  SpinLock lock_;  // Guards the members below.
  std::deque<std::unique_ptr<StreamOperation>> operations_;
  IssuedLaunches* open_launches_ = nullptr;  // The last of those, while more may join it.
  std::deque<Mark> marks_;                   // In order of sequence.
  bool watched_ = false;
  std::vector<std::uint64_t> wanted_later_;  // A heap of awaited operations not yet issued.
};

}  // namespace headrace::detail
