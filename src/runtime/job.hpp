#pragma once

// How the layers above put their own computations into a stream.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/tile_job.hpp"
#include "headrace/buffer.hpp"
#include "headrace/context.hpp"
#include "headrace/error.hpp"
#include "headrace/event.hpp"
#include "headrace/signal.hpp"
#include "headrace/stream.hpp"

namespace headrace {

/// Tiles that run on the compute workers of a CPU stream, at that stream's priority.
class StreamJob : public TileJob {
 public:
  /// Called exactly once, after the last tile, or instead of the first if the job is skipped. The
  /// runtime holds no lock and has already dropped the request's buffers. The job's signals
  /// advance, its event completes and the stream goes on only after this returns. It must not
  /// block.
  virtual void finish(const Status& status) noexcept = 0;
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
};

struct JobTicket {
  /// Completes, with the job's status, in stream order and after every event in `after`.
  Event done;
  /// If the job has not started, it stops waiting for `needs` and `waits`, and is skipped with the
  /// given status. Otherwise nothing happens. It may be called from any thread, at any time.
  std::function<void(const Status&)> abandon;
};

/// Queues the job, or throws and queues nothing. None of the job's methods runs inside this call.
JobTicket submit_job(const Stream& stream, JobRequest request);

/// Pool memory, aligned to 64 bytes, on which no work is pending: any thread may use it at once.
/// It is safe to call from a job, and throws `out_of_memory` like any allocation.
Buffer allocate_idle(const Context& context, std::size_t bytes);

/// Host memory as a buffer that belongs to no pool. Any CPU context may use it, and any stream may
/// copy it. `owner` is dropped after the last handle and the last queued use.
Buffer wrap_host_memory(void* address, std::size_t bytes, std::shared_ptr<void> owner);

/// Where a buffer of a CPU context lies; null for a buffer that the host cannot address.
std::byte* host_address(const Buffer& buffer);

/// How many tiles of one job can run at once in this context.
std::size_t worker_count(const Context& context);

}  // namespace headrace
