#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/block_cache.hpp"
#include "driver/device.hpp"
#include "headrace/error.hpp"
#include "runtime/diagnosis/races.hpp"
#include "runtime/late_use.hpp"
#include "runtime/memory/allocation.hpp"
#include "runtime/progress.hpp"
#include "trace/span.hpp"

namespace headrace::detail {

/// A point that an operation must come after, and why, in words for a stall report.
struct Dependency {
  ProgressPoint point;
  const char* reason = "";
};

struct SignalValue {
  std::shared_ptr<SignalState> signal;
  std::uint64_t value = 0;
};

/// How an operation is tied to other streams, for stall reports.
struct Links {
  std::vector<Dependency> points;
  std::vector<SignalValue> awaited_signals;
  std::vector<SignalValue> raised_signals;
  const Use* awaited_word = nullptr;
  bool awaits_compiler = false;
};

/// One entry of a stream. The stream calls its methods one at a time, in the order below. What
/// they throw fails the operation.
class StreamOperation : public CachedAllocation {
 public:
  enum class Stage : unsigned char {
    waiting,   ///< `await` has not passed yet.
    for_host,  ///< It needs the stream drained and a host thread, for `run_on_host`.
    on_host,
    paused,      ///< It has more to do, and `resume` is asked after each wake.
    on_workers,  ///< `StreamState::run_tiles` has it.
    issued,      ///< Done, or on a GPU given to the queue.
  };

  // Bits, since a larger operation makes each submission slower.
  struct Traits {
    bool holds : 1 = false;        ///< It can wait for something other than the device.
    bool unskippable : 1 = false;  ///< After a failure `start` and `run_on_host` are still called.
    bool contained : 1 = false;    ///< Its own failure does not fail the stream.
    bool awaited : 1 = false;      ///< Somebody waits for `retire`.
    bool keeps_handles : 1 = false;  ///< It holds its buffers, so the pool need not track them.
    bool marks_writes : 1 = false;   ///< It poisons its results if it fails, and else clears them.
    bool streamless : 1 = false;     ///< A run that was submitted with no stream.
  };

  /// What few operations have.
  struct Extras {
    std::vector<Dependency> after;  ///< Order only, which holds on a failed stream too.
    std::size_t passed = 0;         ///< How many of `after` have been dealt with.
    std::string name;
    races::History submitter;
    std::vector<LateUse> late_uses;
  };

  explicit StreamOperation(Traits traits) : traits(traits) {}
  StreamOperation(const StreamOperation&) = delete;
  StreamOperation& operator=(const StreamOperation&) = delete;
  virtual ~StreamOperation() = default;

  /// False to hold the stream; it must then have arranged a wake, after which it is asked again. A
  /// skipped operation is not asked.
  virtual bool await(StreamState& /*stream*/) { return true; }
  /// Undoes what `await` set up, whether it passed, threw or was given up.
  virtual void stop_waiting() noexcept {}
  /// Does the work or hands it on, and says which. It never blocks.
  virtual Stage start(StreamState& /*stream*/) { return Stage::issued; }
  virtual void run_on_host(StreamState& /*stream*/) {}
  /// After its work on the workers or the host, which ended with `outcome`: true to go on with
  /// `resume` instead of ending.
  virtual bool goes_on(StreamState& /*stream*/, const Status& /*outcome*/) noexcept {
    return false;
  }
  /// As `start`. To stay `paused`, it must have arranged a wake.
  virtual Stage resume(StreamState& /*stream*/) { return Stage::issued; }
  /// On a worker, after the last tile and before the stream goes on. One that marks its writes is
  /// also told just before `retire`, while it still has its uses.
  virtual void work_ended(StreamState& /*stream*/) noexcept {}
  /// The work has finished or been skipped, as `status` says, and its uses are gone. The stream's
  /// progress passes it after this returns.
  virtual void retire(StreamState& /*stream*/) noexcept {}

  /// The marker that `start` recorded, if any.
  virtual std::shared_ptr<driver::Marker> marker() const { return nullptr; }
  /// The value written, if the operation writes one word.
  virtual std::optional<std::uint64_t> written_word() const { return std::nullopt; }

  /// These four are called from any thread, so they may read only what never changes.
  virtual std::string describe() const = 0;
  virtual void list_links(Links& /*links*/) const {}
  /// For the monitor; `none` unless it does work that takes time.
  virtual trace::Kind kind() const { return trace::Kind::none; }
  virtual trace::Work outline() const { return {}; }

  Extras& make_extras() {
    if (!extras) extras = std::make_unique<Extras>();
    return *extras;
  }
  /// `what`, followed by the operation's name if it has one.
  std::string with_name(const std::string& what) const {
    return extras && !extras->name.empty() ? what + " \"" + extras->name + '"' : what;
  }

  const Traits traits;
  std::atomic<Stage> stage = Stage::waiting;
  bool traced = false;       ///< Whether the stream's trace is following it.
  bool taken_up = false;     ///< Whether the trace has been told that its work has begun.
  std::uint32_t joined = 0;  ///< How many of the numbers before `sequence` it also stands for.
  std::uint64_t sequence = 0;
  trace::Time submitted_at = 0;  ///< Only while a monitor is on.
  Status status;
  std::vector<Use, CachedAllocator<Use>> uses;
  std::unique_ptr<Extras> extras;
};

}  // namespace headrace::detail
