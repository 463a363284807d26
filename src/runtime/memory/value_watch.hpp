#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "driver/device.hpp"
#include "headrace/error.hpp"
#include "headrace/stream.hpp"
#include "runtime/memory/allocation.hpp"
#include "trace/span.hpp"

namespace headrace::detail {

/// What a `wait_value` asks of its word.
struct ValueCondition {
  WaitCondition kind = WaitCondition::greater_equal;
  std::uint64_t value = 0;
  std::size_t width = 0;

  bool holds_for(std::uint64_t memory) const;
};

/// One `wait_value`, from the time that its stream reaches it.
class ValueWait : public std::enable_shared_from_this<ValueWait> {
 public:
  ValueWait(const Use& word, ValueCondition condition, std::weak_ptr<StreamState> stream);

  bool resolved() const { return stage_ == Stage::resolved; }
  /// Once resolved: ok, or the failure that ended the wait.
  const Status& status() const { return status_; }

  /// Reads the word, on a host thread if that blocks, and resolves if the condition holds. If it
  /// does not, a failure in `otherwise` resolves it.
  void check(const Status& otherwise = {});
  /// Checks again and again, ever less often, for memory whose writers do not tell.
  void poll(Clock::duration delay);
  /// The first call wins, and wakes the stream.
  void resolve(const Status& status) noexcept;
  /// Stops all checking, and returns only when nobody reads the word any more.
  void withdraw() noexcept;

 private:
  friend class ValueWatch;
  enum class Stage { waiting, resolving, resolved };

  void read_and_check(const Status& otherwise) noexcept;

  const std::size_t offset_;  // In the allocation.
  const driver::Region word_;
  const bool on_host_;
  const ValueCondition condition_;
  const std::weak_ptr<StreamState> stream_;
  std::atomic<Stage> stage_ = Stage::waiting;
  Status status_;  // Written by whoever moves the stage to `resolving`.

  std::shared_ptr<driver::Marker> writer_;  // The watch's, under its lock: see `issued_writer`.

  SpinLock reading_;  // Guards `withdrawn_`, and is held while the word is read.
  bool withdrawn_ = false;
};

/// The waits parked on one allocation, the words on their way to it in devices' queues, and the
/// writes to it that failures skipped.
class ValueWatch {
 public:
  /// Rises with each skipped write in the process.
  static std::uint64_t current_stamp();

  /// Whether a wait was ever submitted, so that writes are to be noticed promptly.
  bool awaited() const { return awaited_; }
  void expect_wait() { awaited_ = true; }

  /// The latest operation to write here while a monitor was on.
  trace::Point last_writer();
  void note_writer(trace::Point writer);

  /// Parks the wait and checks it once. It was submitted at `stamp`.
  void add(const std::shared_ptr<ValueWait>& wait, std::uint64_t stamp);
  void remove(const ValueWait& wait);

  /// A write has gone to a device's queue. A `write_value` gives its word and the marker after it.
  void issued(const Use& use, std::optional<std::uint64_t> word,
              const std::shared_ptr<driver::Marker>& marker);
  /// The marker of an issued `write_value` that ends this wait, or null. `parked` may be null.
  std::shared_ptr<driver::Marker> issued_writer(std::size_t offset, const ValueCondition& condition,
                                                const ValueWait* parked);

  /// A write has finished. `word` is what was written, if it is known and `use` is a single word,
  /// and `marker` is what `issued` was given.
  void written(const Use& use, std::optional<std::uint64_t> word, const driver::Marker* marker);
  /// `stream` is the writer's if the failure is still that stream's error, and else null.
  void write_skipped(const Use& use, const Status& status, std::shared_ptr<Progress> stream);

 private:
  /// It fails the waits that were already submitted, and later ones while the writer stays failed.
  struct SkippedWrite {
    std::size_t offset;
    std::size_t size;
    Status status;
    std::uint64_t stamp;
    std::shared_ptr<Progress> stream;
    std::uint64_t error_clears;
  };

  /// The latest write to its bytes that has been issued, while it is unfinished.
  struct IssuedWord {
    std::size_t size;
    std::uint64_t value;
    std::shared_ptr<driver::Marker> marker;
  };
  using IssuedWords = std::map<std::size_t, IssuedWord>;

  std::vector<std::shared_ptr<ValueWait>> waits_on(const Use& use) const;
  IssuedWords remove_issued(const Use& use);
  std::shared_ptr<driver::Marker> find_issued(std::size_t offset,
                                              const ValueCondition& condition) const;

  std::atomic<bool> awaited_ = false;

  SpinLock lock_;  // Guards the members below.
  std::map<std::pair<std::size_t, const ValueWait*>, std::shared_ptr<ValueWait>> by_offset_;
  IssuedWords issued_;
  std::vector<SkippedWrite> skipped_;
  trace::Point last_writer_;
};

}  // namespace headrace::detail
