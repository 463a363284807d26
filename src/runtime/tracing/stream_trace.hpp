#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/stream/operation.hpp"
#include "trace/tap.hpp"

namespace headrace::detail {

/// Turns what one stream does into spans. Whoever has the stream's current operation calls the
/// methods down to `ended`, in that order; after `passed`, only if the operation is `traced`.
class StreamTrace : public trace::StepTimer {
 public:
  static std::unique_ptr<StreamTrace> create(StreamState& stream);
  StreamTrace(const StreamTrace&) = delete;
  StreamTrace& operator=(const StreamTrace&) = delete;
  virtual ~StreamTrace() = default;

  const trace::TrackPointer& track() const { return track_; }

  /// The operation cannot pass its gates yet.
  void parked(const StreamOperation& operation) noexcept { at_gates_.begin(operation); }
  /// It has passed them, and is about to be started. True if it is traced from here on.
  virtual bool passed(const StreamOperation& operation) noexcept = 0;
  /// It has no room in the pool yet.
  void waits_for_memory(const StreamOperation& operation) noexcept { for_memory_.begin(operation); }
  /// It has room, or has failed. Nothing is recorded unless it has waited.
  void stops_waiting(const StreamOperation& operation) noexcept;
  /// A worker or a host thread has taken it up, so its work begins only now.
  virtual void taken_up() noexcept = 0;
  /// Its work was undone, to wait for memory. It may be taken up again.
  virtual void put_back() noexcept {}
  /// It is done, or wholly in the device's queue; then it has finished with the marker given.
  virtual std::shared_ptr<driver::Marker> ended(const StreamOperation& operation) noexcept = 0;
  /// From whoever retires it, before its waiters hear.
  virtual void retiring(const StreamOperation& operation) noexcept = 0;

  /// From any thread: adds what runs or waits now, with no end.
  virtual void list_running(std::vector<trace::Span>& spans) = 0;

 protected:
  explicit StreamTrace(StreamState& stream);

  /// Records what the operation comes after in other streams. True if there is any such thing.
  bool record_links(const StreamOperation& operation) noexcept;
  /// When the operation first could not go on, or 0.
  trace::Time parked_since(const StreamOperation& operation) const noexcept {
    return at_gates_.since(operation);
  }
  /// With no times but that of its submission.
  static trace::Facts facts_of(const StreamOperation& operation);
  trace::Facts wait_of(const StreamOperation& operation, trace::Time start, trace::Time end) const;
  /// The wait of the first operation that has not started, if it is parked.
  void list_parked(std::vector<trace::Span>& spans, trace::Time not_before);
  void list_memory_wait(std::vector<trace::Span>& spans);

  StreamState& stream_;
  const std::shared_ptr<trace::Tap> tap_;
  const trace::TrackPointer track_;

 private:
  /// When an operation began to wait. Any thread may read it.
  class Wait {
   public:
    void begin(const StreamOperation& operation) noexcept;
    void end() noexcept { sequence_ = 0; }
    /// 0 if it is not that operation's.
    trace::Time since(const StreamOperation& operation) const noexcept {
      return sequence_ == operation.sequence ? start_.load() : 0;
    }

   private:
    std::atomic<trace::Time> start_ = 0;
    std::atomic<std::uint64_t> sequence_ = 0;  // Stored after the time.
  };

  Wait at_gates_, for_memory_;
};

std::unique_ptr<StreamTrace> make_host_trace(StreamState& stream);
std::unique_ptr<StreamTrace> make_queue_trace(StreamState& stream);

}  // namespace headrace::detail
