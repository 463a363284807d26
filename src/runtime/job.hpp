#pragma once

// How the layers above put their own computations into a stream.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/tile_job.hpp"
#include "driver/device.hpp"
#include "headrace/buffer.hpp"
#include "headrace/context.hpp"
#include "headrace/error.hpp"
#include "headrace/event.hpp"
#include "headrace/export.hpp"
#include "headrace/signal.hpp"
#include "headrace/stream.hpp"
#include "runtime/access.hpp"
#include "runtime/late_use.hpp"
#include "trace/span.hpp"

namespace headrace {

/// A computation that takes one place in a stream. The runtime calls one method at a time, and what
/// they throw fails the job. `queue` is null on the CPU. A job may come in several steps, each on
/// the workers or the host.
class StreamJob {
 public:
  enum class Start {
    on_workers,        ///< The CPU's workers are to run `tiles`, at the stream's priority.
    on_host,           ///< It must block, so `run_on_host` is to be called.
    issued,            ///< All of it is in the queue, and only the loss of the device can fail it.
    issued_unchecked,  ///< All of it is in the queue, and `check_outcome` will say how it went.
  };
  /// Runs tiles on the compute workers, and waits for them.
  using Compute = std::function<void(TileJob&)>;

  virtual ~StreamJob() = default;

  /// Begins the next step. It must not block, and may be called inside `submit_job`.
  virtual Start start(driver::Queue* queue) = 0;
  virtual TileJob* tiles() { return nullptr; }
  /// On a host thread, once all that the job comes after has finished. It leaves the queue empty.
  virtual void run_on_host(driver::Queue* queue, const Compute& compute) = 0;
  virtual void check_outcome() {}
  /// Whether another step follows the one on the workers or the host that has just ended.
  virtual bool has_more() const { return false; }
  /// After a step that found the pool full, and with nothing in the queue: gives all its memory
  /// back, to start again when other work has made room. False if it cannot.
  virtual bool rewind() { return false; }

  /// Called exactly once, when the job has ended or been skipped; on a GPU, by any thread that asks
  /// for the device's progress. The runtime holds no lock and has already dropped the request's
  /// buffers. The job's signals advance and its event completes only after this returns. It must
  /// not block.
  virtual void finish(const Status& status) noexcept = 0;

  /// Set before `start`, if a monitor is on.
  trace::StepTimer* steps = nullptr;
  /// Set before `start`. The job calls it once it has the memory to begin with.
  std::function<void()> took_memory;
};

struct SignalPoint {
  Signal signal;
  std::uint64_t value = 0;
};

/// One stream operation. Its failure does not fail the stream: it goes to `finish`, to the job's
/// event, and to those who wait for its signals. On a failed stream it is skipped with that error.
struct JobRequest {
  std::string label;  ///< Names the job in stall and race reports.
  std::shared_ptr<StreamJob> job;
  std::vector<Event> after;        ///< Ordering only: their errors are ignored.
  std::vector<Event> needs;        ///< If one of them carries an error, the job is skipped with it.
  std::vector<SignalPoint> waits;  ///< As `needs`.
  std::vector<SignalPoint> signals;  ///< They advance whatever the outcome.
  std::vector<Buffer> reads;         ///< Kept alive until the job ends, like `writes`.
  std::vector<Buffer> writes;
  /// From `Stream::allocate`. It goes back to the pool at once, for the stream's later work.
  Buffer scratch;
  /// Whether the application gave no stream. In the legacy stream, such a job holds up more urgent
  /// streams only where they use the same bytes.
  bool streamless = false;
  /// Whether the submitter is about to wait for the job. If the job is short and can start at once,
  /// `submit_job` then runs its tiles, since a hand-over to a worker would take longer.
  bool caller_waits = false;
  std::vector<detail::LateUse> late_uses;
  std::size_t bytes = 0;  ///< The pool memory that it is known to need.

  // The rest is for a monitor.
  std::string name;        ///< If empty, the label.
  trace::Time called = 0;  ///< From `monitor_time`. With 0, the job's outcome is not recorded.
  std::optional<std::chrono::steady_clock::time_point> deadline;
};

/// The time now, or 0 if no monitor is recording the stream.
HEADRACE_INTERNAL trace::Time monitor_time(const Stream& stream);

/// Tells the stream's monitors of a job that has failed before it could be queued.
HEADRACE_INTERNAL void record_refusal(const Stream& stream, const std::string& name,
                                      const std::string& label, trace::Time called,
                                      const Status& why);

struct JobTicket {
  /// Completes, with the job's status, in stream order and after every event in `after`.
  Event done;
  /// If the job is waiting, for `needs`, `waits` or memory, it stops and ends with the given
  /// status. It may be called from any thread, at any time. With `will_not_run`, a monitor is told
  /// that the job ended then.
  std::function<void(const Status&, bool will_not_run)> abandon;
};

/// Queues the job, or throws and queues nothing. `queued` is called with the job's event before
/// this thread starts any of its work, which may take a while on a GPU.
HEADRACE_INTERNAL JobTicket submit_job(const Stream& stream, JobRequest request,
                                       const std::function<void(const Event&)>& queued = nullptr);

/// Calls `allocate` for a job that is about to be submitted and will need `bytes` in all. It gives
/// false instead if the job is to take its memory in its turn, so as not to keep it from others.
HEADRACE_INTERNAL bool allocate_ahead(const Context& context, std::size_t bytes,
                                      const std::function<void()>& allocate);

}  // namespace headrace
