#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "base/spin.hpp"
#include "headrace/error.hpp"
#include "trace/tap.hpp"

namespace headrace::detail {

/// A run is recorded under its name, or under `unnamed` if it has none.
inline trace::LabelPointer run_label(const std::string& name, const std::string& unnamed) {
  return trace::make_label({name.empty() ? unnamed : name, "run"});
}

class StreamState;

/// Tells the monitors how one run ended, and how long its caller waited. Any thread may call it.
class RunRecord {
 public:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  /// While one lives, the runs that this thread submits are parts of `whole`, which may be null,
  /// and have no records of their own.
  class Parts {
   public:
    explicit Parts(RunRecord* whole) noexcept;
    Parts(const Parts&) = delete;
    Parts& operator=(const Parts&) = delete;
    ~Parts();

    /// The calling thread's, or null.
    static const Parts* current() noexcept;

    RunRecord* const whole;

   private:
    const Parts* const outer_;
  };

  /// `called` is when the application asked for the run. It enters its queue now.
  RunRecord(trace::LabelPointer label, trace::Time called, Deadline deadline);

  const trace::LabelPointer& label() const { return label_; }
  /// Says where the run is queued. The last place before `close` counts, and there must be one.
  void place(const StreamState& stream, std::uint64_t sequence) noexcept;
  /// Records the outcome. Later calls do nothing, but return only when it is recorded.
  void close(const Status& status) noexcept;

 private:
  const trace::LabelPointer label_;
  const trace::Time called_, queued_;
  const Deadline deadline_;

  SpinLock lock_;  // Guards the members below.
  std::shared_ptr<trace::Tap> tap_;
  trace::TrackPointer track_;
  std::uint64_t sequence_ = 0;
  bool closed_ = false;
};

}  // namespace headrace::detail
