#include "headrace/error_handler.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <random>
#include <utility>

#include "base/fail.hpp"
#include "base/spin.hpp"

namespace headrace {

struct ErrorHandler::State {
  explicit State(RecoveryOptions options) : options(std::move(options)) {}

  Clock::time_point now() const { return options.clock ? options.clock() : Clock::now(); }

  BreakerState breaker_at(Clock::time_point time) const {
    if (!opened_at) return BreakerState::closed;
    return time - *opened_at >= options.breaker_cooldown ? BreakerState::half_open
                                                         : BreakerState::open;
  }
  void close() {
    opened_at.reset();
    device_errors = 0;
  }

  const RecoveryOptions options;
  // Since the last success. It is 0 only while closed, which lets healthy work skip the lock.
  std::atomic<int> device_errors = 0;

  SpinLock lock;  // Guards the members below, and writes to `device_errors`.
  std::optional<Clock::time_point> opened_at;
  bool trial_running = false;
  ErrorStatistics totals;
  std::minstd_rand random{std::random_device()()};
};

ErrorHandler::ErrorHandler(RecoveryOptions options) {
  if (std::isnan(options.jitter) || options.jitter < 0 || options.jitter > 1) {
    reject("RecoveryOptions::jitter must be from 0 to 1, got {}", options.jitter);
  }
  if (options.breaker_threshold < 1) {
    reject("RecoveryOptions::breaker_threshold must be at least 1, got {}",
           options.breaker_threshold);
  }
  state_ = std::make_shared<State>(std::move(options));
}

ErrorClass ErrorHandler::classify(const Status& failure) const {
  if (state_->options.classify) {
    try {
      if (const std::optional<ErrorClass> chosen = state_->options.classify(failure))
        return *chosen;
    } catch (...) {
      return ErrorClass::permanent;  // The operation must still get its outcome.
    }
  }
  switch (failure.code()) {
    case ErrorCode::timeout:
    case ErrorCode::unavailable:
    case ErrorCode::io_error:
      return ErrorClass::transient;
    case ErrorCode::out_of_memory:
      return ErrorClass::memory;
    case ErrorCode::device_lost:
    case ErrorCode::internal:
      return ErrorClass::device;
    default:
      return ErrorClass::permanent;
  }
}

std::chrono::nanoseconds ErrorHandler::retry_delay(int retry) const {
  constexpr double longest = 1e18;  // Nanoseconds that still fit when added to the time.
  const RecoveryOptions& options = state_->options;
  const double doubled = std::ldexp(options.backoff.count(), std::clamp(retry, 1, 100) - 1);
  const double full =
      std::min({doubled, static_cast<double>(options.max_backoff.count()), longest});
  const std::lock_guard guard(state_->lock);
  const double share = 1 - options.jitter * std::uniform_real_distribution()(state_->random);
  return std::chrono::nanoseconds(std::llround(full * share));
}

ErrorHandler::Admission ErrorHandler::admit() const {
  if (state_->device_errors == 0) return Admission::admitted;
  const Clock::time_point now = state_->now();
  const std::lock_guard guard(state_->lock);
  const BreakerState breaker = state_->breaker_at(now);
  if (breaker == BreakerState::closed) return Admission::admitted;
  if (breaker == BreakerState::half_open && !std::exchange(state_->trial_running, true)) {
    return Admission::trial;
  }
  ++state_->totals.refusals;
  return Admission::refused;
}

void ErrorHandler::record(const Status& outcome, Admission admission) const {
  State& state = *state_;
  if (outcome.ok() && admission != Admission::trial && state.device_errors == 0) return;
  const ErrorCode code = outcome.code();
  const bool device_error = !outcome.ok() && classify(outcome) == ErrorClass::device;
  const Clock::time_point now = state.now();

  const std::lock_guard guard(state.lock);
  if (!outcome.ok()) {
    ++state.totals.by_code[code];
    ++state.totals.total;
  }
  const bool trial = admission == Admission::trial;
  if (trial) state.trial_running = false;
  // Once it is open, only a trial has a say: other attempts began before it opened.
  if (admission == Admission::refused || (state.opened_at && !trial)) return;
  if (outcome.ok()) {
    state.close();
  } else if (device_error && ++state.device_errors >= state.options.breaker_threshold) {
    state.opened_at = now;
    ++state.totals.breaker_openings;
  }
}

BreakerState ErrorHandler::breaker_state() const { return statistics().breaker; }

void ErrorHandler::reset_breaker() const {
  const std::lock_guard guard(state_->lock);
  state_->close();
}

ErrorStatistics ErrorHandler::statistics() const {
  const Clock::time_point now = state_->now();
  const std::lock_guard guard(state_->lock);
  ErrorStatistics statistics = state_->totals;
  statistics.breaker = state_->breaker_at(now);
  return statistics;
}

}  // namespace headrace
