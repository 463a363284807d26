#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "base/locks.hpp"
#include "base/timer.hpp"
#include "execution/group/balancer.hpp"
#include "execution/group/group_job.hpp"
#include "execution/group/serial_queue.hpp"
#include "headrace/context.hpp"
#include "headrace/event.hpp"
#include "headrace/export.hpp"
#include "runtime/tracing/run_record.hpp"

namespace headrace::detail {

/// Carries a group's requests from submission to their ends, as its `Balancer` decides. Unfinished
/// requests keep it alive.
class HEADRACE_INTERNAL Dispatcher : public std::enable_shared_from_this<Dispatcher> {
 public:
  struct Submission {
    std::shared_ptr<GroupJob> job;
    std::vector<Event> inputs;  ///< The job joins the queue when these have finished.
    std::optional<Balancer::Time> deadline;
    std::stop_token stop_token;
    std::string name = {};  ///< For a monitor.
  };
  struct Tally {
    std::uint64_t completed = 0, rows = 0, failed = 0, rerouted = 0;
    std::size_t running = 0;
    bool lost = false;
  };
  struct Snapshot {
    std::vector<Tally> devices;
    std::size_t pending = 0;
  };

  Dispatcher(const std::vector<Context>& contexts, const std::string& name, int priority,
             std::size_t max_pending);

  /// Gives a function that cancels the request. If this throws, the job is never called.
  std::function<void()> submit(Submission submission);
  Future<void> when_room();
  Snapshot snapshot() const;

 private:
  struct Lane {
    Stream stream;
    /// Starts and collects the device's parts. Planning and copying there hold up neither the
    /// submitter nor another device.
    SerialQueue host;
  };
  struct Request {
    std::shared_ptr<GroupJob> job;
    /// Ready from the start. Reading it tells the race checker what the submitter had waited for.
    Future<void> submitted;
    std::optional<std::stop_callback<std::function<void()>>> stop_callback;
    std::unique_ptr<RunRecord> record;  ///< Null unless a device is monitored.

    // The dispatcher's mutex guards these.
    Timer deadline;
    Status failure;
    std::int64_t rows_left = 1;
    std::size_t placed = 0;  // Parts that a device has.
    std::vector<std::shared_ptr<FutureCore>> started;
  };
  using Lock = std::unique_lock<Mutex>;

  std::unique_ptr<RunRecord> open_record(const Submission& submission) const;
  void admit_after(std::uint64_t id, std::vector<Event> inputs);
  void admit(std::uint64_t id);
  void stop(std::uint64_t id, const Status& reason);
  std::function<void()> stopper(std::uint64_t id, ErrorCode code, const char* what);

  void start_part(const std::shared_ptr<Request>& request, const Placement& placement);
  void end_part(const Placement& placement, Balancer::Time when, const Status& status);
  void drop_device(std::size_t device, const Status& cause);

  // These need the lock. `settle` releases it, after a change to that request.
  void dispatch();
  void settle(Lock lock, std::uint64_t id, const Status& failure);
  bool is_full() const { return max_pending_ != 0 && requests_.size() >= max_pending_; }
  Status refusal() const;

  const std::string label_;
  const std::size_t max_pending_;
  std::vector<Lane> lanes_;  // Fixed once constructed.

  mutable Mutex mutex_;  // Guards the members below.
  Balancer balancer_;
  std::map<std::uint64_t, std::shared_ptr<Request>> requests_;
  std::uint64_t last_id_ = 0;
  std::vector<Tally> tallies_;
  std::vector<Promise<void>> awaiting_room_;
  Status no_device_;                 // Set when the last one is dropped.
  std::uint32_t review_due_in_ = 0;  // The process that has set a timer for it, if any.
};

}  // namespace headrace::detail
