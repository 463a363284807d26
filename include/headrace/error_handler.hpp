#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "headrace/context.hpp"
#include "headrace/error.hpp"
#include "headrace/export.hpp"

namespace headrace {

enum class ErrorClass {
  transient,  ///< `timeout`, `unavailable` and `io_error`. It may be retried.
  memory,     ///< `out_of_memory`. It may be retried, after a trim of the pool.
  device,     ///< `device_lost` and `internal`. It counts towards the circuit breaker.
  permanent,
};

enum class BreakerState { closed, open, half_open };

struct RecoveryOptions {
  /// The wait before the first retry. It doubles with each further one, up to `max_backoff`.
  std::chrono::nanoseconds backoff = std::chrono::milliseconds(10);
  std::chrono::nanoseconds max_backoff = std::chrono::seconds(5);
  double jitter = 0.25;       ///< Up to this share of each wait is taken off at random.
  int breaker_threshold = 5;  ///< Device errors, with no success between, that open the breaker.
  std::chrono::nanoseconds breaker_cooldown = std::chrono::seconds(10);  ///< Then one trial runs.
  /// Where an operation runs again after a device error, or at once while the breaker is open.
  std::optional<Context> fallback = {};
  /// Overrides the class of the failures for which it gives one. If it throws, they are permanent.
  std::function<std::optional<ErrorClass>(const Status&)> classify = {};
  /// Replaces the steady clock for the breaker, the statistics and the health check's ages.
  std::function<std::chrono::steady_clock::time_point()> clock = {};
};

struct ErrorStatistics {
  std::map<ErrorCode, std::uint64_t> by_code;  ///< Of failed attempts.
  std::uint64_t total = 0;
  std::uint64_t breaker_openings = 0;
  std::uint64_t refusals = 0;  ///< Attempts that the breaker kept from the device.
  BreakerState breaker = BreakerState::closed;
};

/// Classes failures, spaces out retries and keeps a circuit breaker. Copies share the state.
class HEADRACE_API ErrorHandler {
 public:
  /// The breaker's answer to an attempt that is about to start.
  enum class Admission { refused, admitted, trial };

  explicit ErrorHandler(RecoveryOptions options = {});

  ErrorClass classify(const Status& failure) const;
  /// The wait before the retry with this number, counted from 1.
  std::chrono::nanoseconds retry_delay(int retry) const;

  /// Each answer but `refused` must be followed by one `record`.
  Admission admit() const;
  /// Counts a failure. It moves the breaker too, unless the attempt was `refused` and ran
  /// elsewhere.
  void record(const Status& outcome, Admission admission = Admission::admitted) const;

  BreakerState breaker_state() const;
  void reset_breaker() const;
  ErrorStatistics statistics() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace headrace
