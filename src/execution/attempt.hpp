#pragma once

#include <memory>
#include <optional>
#include <stop_token>

#include "execution/services.hpp"
#include "execution/task.hpp"
#include "trace/tap.hpp"

namespace headrace::detail {

/// One try at a task. It takes a stream, calls the task's function, waits for the stream and for
/// the future that the function returned, and tells the scheduler how that went. It needs no lock.
class Attempt : public std::enable_shared_from_this<Attempt> {
 public:
  enum class Next { settle, retry, fall_back };
  struct Result {
    Status status;
    Next next = Next::settle;
    bool on_fallback = false;
    Clock::duration run_time = {};
  };

  explicit Attempt(TaskScheduler& scheduler);

  /// Called once before `run`, under the scheduler's lock.
  void assign(TaskPtr task, Clock::time_point now);
  /// Returns when the function has. What is left goes on in host threads.
  void run();

 private:
  /// Skips what the stream has not begun, so that even a parked stream drains.
  struct AbortStream {
    const OperationInfo& info;

    void operator()() const;
  };

  void trace_dependencies() const;
  void begin_span();
  void after_drain(bool serving);
  void conclude(bool serving);
  Next choose_next() const;

  TaskScheduler& scheduler_;
  const ExecutionServices& services_;
  TaskPtr task_;
  int number_ = 0;
  bool on_fallback_ = false;
  Clock::time_point started_at_;
  std::stop_token stop_token_;

  ErrorHandler::Admission admission_ = ErrorHandler::Admission::refused;
  const StreamPool* pool_ = nullptr;
  std::optional<OperationInfo> info_;  // Absent if there was no stream to run on.
  std::optional<std::stop_callback<AbortStream>> on_stop_;
  FutureCore* awaited_ = nullptr;
  Status status_;
  std::uint64_t span_ = 0;
  trace::Tap* tap_ = nullptr;  // Set while the span is open.
};

}  // namespace headrace::detail
