#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "headrace/context.hpp"
#include "headrace/detail/operation_body.hpp"
#include "headrace/execution_reports.hpp"
#include "headrace/export.hpp"
#include "headrace/log.hpp"

namespace headrace {

namespace detail {
class TaskScheduler;
}

/// What an operation's function is given. It stays valid until the attempt has ended.
struct OperationInfo {
  std::string id;
  int attempt = 1;  ///< Counted from 1.
  Stream stream;    ///< Lent for this attempt, which ends only when the stream has drained.
  std::stop_token stop_token;
};

/// Something that must succeed first: an operation, by id, or any future.
class Dependency {
 public:
  template <std::convertible_to<std::string_view> Text>
  Dependency(const Text& id) : id_(std::string_view(id)) {}
  template <class T>
  Dependency(const Future<T>& future)
      : future_(std::make_shared<Future<T>>(future), &future.core()) {}

 private:
  friend class detail::TaskScheduler;
  std::string id_;
  std::shared_ptr<detail::FutureCore> future_;
};

/// A list that can also be given as a vector of ids.
struct Dependencies : std::vector<Dependency> {
  using std::vector<Dependency>::vector;
  Dependencies() = default;
  Dependencies(const std::vector<std::string>& ids)
      : std::vector<Dependency>(ids.begin(), ids.end()) {}
};

struct OperationOptions {
  Dependencies depends_on = {};  ///< Ids must be live or in the history, else `not_found`.
  int priority = 0;              ///< Lower starts first. It is also the priority of its stream.
  Timeout timeout = {};          ///< From submission, over all attempts.
  int retries = 0;               ///< Further attempts after transient and memory errors.
  std::stop_token stop_token = {};
};

struct ExecutionOptions {
  Logger logger = {};  ///< Instead of the process's logger.
  /// The most operations running at once; 0: 8 or one for each core, whichever is more.
  std::size_t concurrency = 0;
  std::size_t history = 10'000;  ///< How many finished operations can still be depended on by id.
  RecoveryOptions recovery = {};
  std::size_t max_pending_edges = 100'000;  ///< From `add_dependency`, with an end not submitted.
  Timeout health_timeout = std::chrono::seconds(5);
  Timeout stuck_after = std::chrono::seconds(30);  ///< The age at which an operation is unhealthy.
  Timeout unused_after = std::chrono::minutes(5);  ///< The idle time at which a resource is listed.
};

/// Runs named operations on a context, with dependencies, retries and tracked resources.
///
/// Copies share it. When the last goes, it shuts down and waits for that, except on one of
/// Headrace's own threads, where the shutdown goes on in the background.
class HEADRACE_API ExecutionContext {
 public:
  explicit ExecutionContext(Context context, ExecutionOptions options = {});

  /// Runs `function(OperationInfo&)` on a host thread. It may return a value, nothing, or a future,
  /// which is awaited without holding a slot. A cancellation or timeout fails the result at once;
  /// work that is running sees its stop token, and what its stream has not begun is skipped.
  template <class Function>
  auto execute(std::string id, Function function, const OperationOptions& options = {}) const {
    auto body = std::make_unique<detail::TypedOperationBody<Function>>(std::move(function));
    auto future = body->typed_future();
    submit(std::move(id), std::move(body), options);
    return future;
  }

  /// Makes the queued or next submission of `dependent` wait for `dependency`: for its latest
  /// submission that `dependent` has not waited for before, or else for its next. Neither has to
  /// exist yet. A cycle throws `deadlock`.
  void add_dependency(const std::string& dependent, const std::string& dependency) const;

  /// New submissions throw `paused`, and nothing more starts. The future is ready when nothing
  /// runs; it is cancelled by an earlier `resume`, or by the token, which leaves the context
  /// paused.
  Future<void> pause(std::stop_token stop_token = {}) const;
  void resume() const;
  bool is_paused() const;

  /// `deleter` takes the handle, or nothing.
  void track_resource(std::string id, void* handle, std::string type, std::size_t bytes,
                      std::function<void(void*)> deleter = {}) const;
  template <std::invocable Deleter>
  void track_resource(std::string id, void* handle, std::string type, std::size_t bytes,
                      Deleter deleter) const {
    track_resource(std::move(id), handle, std::move(type), bytes,
                   detail::copyable([deleter = std::move(deleter)](void*) mutable { deleter(); }));
  }
  /// Gives the handle, and tells the health check that the resource is in use.
  void* use_resource(const std::string& id) const;
  /// Forgets the resource. With `release`, its deleter runs once the operations submitted so far
  /// have really ended; the future follows that.
  Future<void> untrack_resource(const std::string& id, bool release = true) const;

  /// Makes a verified round trip on the device and inspects each component, also while paused.
  Future<HealthReport> check_health(std::stop_token stop_token = {}) const;
  /// The context's report: the operations that are blocked, then the streams.
  std::string describe_stalls() const;
  ExecutionStatistics statistics() const;

  Context context() const;
  StreamPool stream_pool() const;
  EventManager event_manager() const;
  ErrorHandler error_handler() const;
  bool is_apple_silicon() const;

  /// Refuses new operations, resumes, and cancels those whose dependency was never submitted. The
  /// future is ready when the rest have ended and the resources left have been released. It does
  /// not wait for a future that a stopped operation returned; only those resources do.
  Future<void> shutdown() const;

 private:
  void submit(std::string id, std::unique_ptr<detail::OperationBody> body,
              const OperationOptions& options) const;

  std::shared_ptr<detail::TaskScheduler> scheduler_;
};

}  // namespace headrace
