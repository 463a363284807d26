#include "runtime/tracing/run_record.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "runtime/stream/stream_state.hpp"
#include "runtime/tracing/stream_trace.hpp"
#include "trace/run_outcome.hpp"

namespace headrace::detail {
namespace {

constinit thread_local const RunRecord::Parts* current_parts = nullptr;

// A timeout that comes before the run's own deadline is that of one of its inputs.
trace::Outcome outcome_of(const Status& status, bool is_late) {
  using trace::Outcome;
  if (status.ok()) return is_late ? Outcome::missed_deadline : Outcome::succeeded;
  if (status.code() == ErrorCode::cancelled) return Outcome::cancelled;
  return is_late && status.code() == ErrorCode::timeout ? Outcome::missed_deadline
                                                        : Outcome::failed;
}

}  // namespace

RunRecord::Parts::Parts(RunRecord* whole) noexcept
    : whole(whole), outer_(std::exchange(current_parts, this)) {}

RunRecord::Parts::~Parts() { current_parts = outer_; }

const RunRecord::Parts* RunRecord::Parts::current() noexcept { return current_parts; }

RunRecord::RunRecord(trace::LabelPointer label, trace::Time called, Deadline deadline)
    : label_(std::move(label)),
      called_(called),
      queued_(std::max(trace::now(), called)),
      deadline_(deadline) {}

void RunRecord::place(const StreamState& stream, std::uint64_t sequence) noexcept {
  const std::lock_guard guard(lock_);
  tap_ = stream.progress()->tap;
  track_ = stream.trace().track();
  sequence_ = sequence;
}

void RunRecord::close(const Status& status) noexcept {
  const std::lock_guard guard(lock_);
  if (std::exchange(closed_, true)) return;
  trace::Facts facts{.kind = trace::Kind::outcome,
                     .work = {label_},
                     .submitted = queued_,
                     .start = called_,
                     .end = std::max(trace::now(), queued_),
                     .sequence = sequence_};
  bool is_late = false;
  if (deadline_) {
    // The record's clock drifts from the steady one, so only the distance from now carries over.
    const auto now = std::chrono::steady_clock::now();
    const auto earliest = now - std::chrono::nanoseconds(facts.duration());
    const auto deadline = std::clamp(*deadline_, earliest, now + std::chrono::hours(24));
    trace::set_deadline(facts, facts.end + std::chrono::nanoseconds(deadline - now).count());
    is_late = *deadline_ <= now;
  }
  facts.outcome = outcome_of(status, is_late);
  if (facts.outcome == trace::Outcome::failed) {
    facts.work.label =
        trace::make_label({label_->name, label_->type, {{"error", status.message()}}});
  }
  tap_->record(facts, track_);
}

}  // namespace headrace::detail
