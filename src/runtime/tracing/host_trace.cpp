// The spans of a CPU stream, which does one thing at a time and is timed by the host's clock.

#include <algorithm>

#include "runtime/stream/stream_state.hpp"
#include "runtime/tracing/stream_trace.hpp"

namespace headrace::detail {
namespace {

class HostTrace final : public StreamTrace {
 public:
  explicit HostTrace(StreamState& stream) : StreamTrace(stream) {}

  bool passed(const StreamOperation& operation) noexcept override {
    if (const trace::Time since = parked_since(operation)) {
      tap_->record(wait_of(operation, since, trace::now()), track_);
    }
    if (!operation.status.ok()) return false;
    const trace::Kind kind = operation.kind();
    if (kind != trace::Kind::host || operation.extras) record_links(operation);
    if (kind == trace::Kind::none) return false;
    // Only a small transfer is done on the spot.
    const bool at_once = kind == trace::Kind::copy || kind == trace::Kind::fill;
    started_.store(at_once ? trace::now() : 0, std::memory_order_relaxed);
    current_.store(operation.sequence, std::memory_order_release);
    span_.kind = kind;
    span_.has_steps = false;
    return true;
  }

  void taken_up() noexcept override { started_.store(trace::now(), std::memory_order_relaxed); }

  void put_back() noexcept override { started_.store(0, std::memory_order_relaxed); }

  void step(const trace::Work* next) noexcept override {
    const trace::Time time = trace::now();
    if (step_.work.label) {
      step_.end = time;
      tap_->record(step_, track_);
    }
    step_.work = next != nullptr ? *next : trace::Work();
    step_.start = time;
    step_.sequence = current_.load(std::memory_order_relaxed);
    span_.has_steps = true;
  }
  // The CPU replays nothing, so this is one step that holds the rest.
  void count(const trace::Work& work) noexcept override { step(&work); }

  std::shared_ptr<driver::Marker> ended(const StreamOperation& operation) noexcept override {
    const trace::Time start = started_.load(std::memory_order_relaxed);
    if (start == 0) return nullptr;
    // A kernel that was stopped has not done all its FLOPs and bytes.
    step_.failed = !operation.status.ok();
    if (step_.work.label) step(nullptr);
    step_.failed = false;
    span_.end = std::max(trace::now(), start);
    span_.start = start;
    span_.failed = !operation.status.ok();
    span_.work = operation.outline();
    span_.submitted = operation.submitted_at;
    span_.sequence = operation.sequence;
    tap_->record(span_, track_);
    started_.store(0, std::memory_order_relaxed);
    return nullptr;
  }

  void retiring(const StreamOperation& /*operation*/) noexcept override {}

  void list_running(std::vector<trace::Span>& spans) override {
    list_memory_wait(spans);
    bool is_past_gates = false;
    stream_.inspect([&](const StreamOperation& operation) {
      is_past_gates = current_ == operation.sequence;
      const trace::Time start = started_;
      if (is_past_gates && start != 0) {
        spans.push_back({facts_of(operation), track_});
        spans.back().start = start;
      }
      return false;
    });
    if (!is_past_gates) list_parked(spans, 0);
  }

 private:
  // Relaxed, or released: the stream hands these from thread to thread, and `list_running` needs
  // only to see a start that belongs to the operation that it finds.
  std::atomic<std::uint64_t> current_ = 0;
  std::atomic<trace::Time> started_ = 0;  // 0 unless it is running.
  // Filled in place each time, since clearing a new one costs as much as reading the clock.
  trace::Facts span_;
  trace::Facts step_ = {.kind = trace::Kind::step};
};

}  // namespace

std::unique_ptr<StreamTrace> make_host_trace(StreamState& stream) {
  return std::make_unique<HostTrace>(stream);
}

}  // namespace headrace::detail
