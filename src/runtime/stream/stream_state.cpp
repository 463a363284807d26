// A stream's life, submission and errors. stream_issue.cpp issues its operations.

#include "runtime/stream/stream_state.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/memory/value_watch.hpp"
#include "runtime/stream/issued_work.hpp"
#include "runtime/stream/legacy_order.hpp"
#include "runtime/tracing/stream_trace.hpp"

namespace headrace::detail {
namespace {

std::atomic<std::uint64_t> last_stream_id = 0;

}  // namespace

std::shared_ptr<StreamState> StreamState::create(ContextState& context,
                                                 driver::QueueOptions options,
                                                 std::size_t max_pending) {
  const std::uint64_t id = ++last_stream_id;
  if (options.name.empty()) options.name = fmt::format("stream {}", id);
  const PriorityRange range = context.properties().priority_range;
  options.priority = std::clamp(options.priority, range.most_urgent, range.least_urgent);
  auto stream = std::make_shared<StreamState>(context, options, max_pending);
  stream->progress_->id = id;
  stream->progress_->stream = stream;
  stream->trace_ = StreamTrace::create(*stream);
  return stream;
}

StreamState::StreamState(ContextState& context, const driver::QueueOptions& options,
                         std::size_t max_pending)
    : context_(context),
      device_(context.device()),
      queue_(device_->create_queue(options)),
      progress_(std::make_shared<Progress>()),
      tap_(*context.tap()),
      priority_(queue_ ? queue_->priority() : options.priority),
      non_blocking_(queue_ ? queue_->non_blocking() : options.non_blocking),
      legacy_order_(options.legacy ? std::make_unique<LegacyOrder>() : nullptr),
      max_pending_(max_pending) {
  progress_->name = options.name;
  progress_->tap = context.tap();
  progress_->has_queue = queue_ != nullptr;
  if (queue_) issued_work_ = std::make_unique<IssuedWork>(*this);
}

StreamState::~StreamState() = default;

Stream StreamState::handle() {
  const std::lock_guard guard(lock_);
  std::shared_ptr<StreamState> shared = handle_.lock();
  if (!shared) {
    const auto hold = std::make_shared<Hold>(Hold{context_.shared_from_this(), shared_from_this()});
    shared = std::shared_ptr<StreamState>(hold, this);
    handle_ = shared;
  }
  return Handles::stream(std::move(shared));
}

bool StreamState::has_handle() {
  const std::lock_guard guard(lock_);
  return !handle_.expired();
}

// Each of these points was submitted before the operation is, so they can form no cycle.
void StreamState::add_implicit_order(StreamOperation& operation) {
  if (!non_blocking_) context_.add_legacy_order(*this, operation);
  for (const Use& use : operation.uses) {
    const ProgressPoint& previous = use.allocation().inherited_use();
    if (previous.progress != progress_ && !previous.passed() && !previous.orphaned()) {
      operation.make_extras().after.push_back({previous, "the last use of its buffer's memory"});
    }
  }
  if (races::tracking()) operation.make_extras().submitter = races::history_of_caller();
}

bool StreamState::can_be_held(const StreamOperation& operation) const {
  if (operation.traits.holds) return true;
  const auto elsewhere = [this](const Dependency& entry) {
    return entry.point.progress != progress_ && !entry.point.passed();
  };
  if (operation.extras && std::ranges::any_of(operation.extras->after, elsewhere)) return true;
  Links links;
  operation.list_links(links);
  return std::ranges::any_of(links.points, elsewhere);
}

// Under the lock. In a forked child, the thread that was about to let go of the stream is gone.
void StreamState::adopt_into_process() {
  end().refuse_orphan();
  issuer_ = Issuer::none;
  progress_->generation = process_generation();
}

std::uint64_t StreamState::submit(std::unique_ptr<StreamOperation> operation) {
  bool must_issue = false;
  const std::uint64_t sequence = enqueue(std::move(operation), must_issue);
  if (must_issue) issue_here();
  return sequence;
}

void StreamState::submit(std::unique_ptr<StreamOperation> operation,
                         const std::function<void(std::uint64_t)>& queued) {
  bool must_issue = false;
  const std::uint64_t sequence = enqueue(std::move(operation), must_issue);
  try {
    queued(sequence);
  } catch (...) {
    if (must_issue) issue_on_host();  // The caller may still hold a lock.
    throw;
  }
  if (must_issue) issue_here();
}

// Sets `must_issue` if this thread has become the stream's issuer.
std::uint64_t StreamState::enqueue(std::unique_ptr<StreamOperation> operation, bool& must_issue) {
  if (queue_) device_->check_usable();
  add_implicit_order(*operation);
  if (monitored()) operation->submitted_at = trace::now();

  const std::lock_guard guard(lock_);
  context_.check_open();
  if (progress_->generation != process_generation()) adopt_into_process();
  // Relaxed: only written under the lock.
  const std::uint64_t sequence = submitted_.load(std::memory_order_relaxed) + 1;
  if (max_pending_ != 0 && sequence - progress_->completed.value() > max_pending_) {
    headrace::fail(ErrorCode::unavailable,
                   "stream \"{}\" is full: it has its limit of {} pending operations", name(),
                   max_pending_);
  }
  operation->sequence = sequence;
  if (legacy_order_) legacy_order_->add(*operation, progress_->completed.value());
  const StreamOperation& queued = *incoming_.emplace_back(std::move(operation));
  if (!queued.traits.keeps_handles) {
    for (const Use& use : queued.uses) use.allocation().note_use(progress_, sequence);
  }
  // Release is enough: a reader needs only to find the operation counted, not to be found itself.
  submitted_.store(sequence, std::memory_order_release);

  if (issuer_ != Issuer::none) return sequence;
  become_issuer();
  must_issue = true;
  return sequence;
}

// These two are under the lock.
void StreamState::become_issuer() {
  issuer_ = Issuer::active;
  if (!hold_.stream) hold_ = {context_.shared_from_this(), shared_from_this(), Clock::now()};
}

StreamState::Hold StreamState::resign_as_issuer() {
  woken_ = false;
  issuer_ = Issuer::none;
  return take_hold_if_idle();
}

ProgressPoint StreamState::final_end() {
  const std::lock_guard guard(lock_);
  return end();
}

StreamState::Hold StreamState::take_hold_if_idle() {
  if (issuer_ != Issuer::none || !hold_.stream || !progress_->completed.reached(submitted_))
    return {};
  context_.count_stream_time(Clock::now() - hold_.since);
  return std::move(hold_);
}

void StreamState::settle() noexcept {
  Hold released;  // Dropped after the lock.
  const std::lock_guard guard(lock_);
  released = take_hold_if_idle();
}

Status StreamState::error() const {
  if (!failed_) return {};
  const std::lock_guard guard(lock_);
  return error_;
}

void StreamState::fail(const Status& status) noexcept {
  {
    const std::lock_guard guard(lock_);
    if (error_.ok()) error_ = status;
    failed_ = true;
  }
  if (queue_ && !aborted_ && status.code() == ErrorCode::device_lost) {
    ContextState::abort_all_if_lost(*device_, status);
  }
}

void StreamState::clear_error() {
  Status cleared;  // Dropped after the lock.
  const std::lock_guard guard(lock_);
  if (aborted_ || !failed_) return;
  cleared = std::exchange(error_, {});
  failed_ = false;
  ++progress_->error_clears;
}

void StreamState::abort(const Status& status) noexcept {
  {
    const std::lock_guard guard(lock_);
    if (error_.ok()) error_ = status;
    failed_ = true;
    aborted_ = true;
  }
  wake();
}

void StreamState::add_use(StreamOperation& operation, Use use) {
  const std::lock_guard guard(batch_lock_);
  operation.uses.push_back(std::move(use));
}

void StreamState::release_uses(StreamOperation& operation) noexcept {
  decltype(operation.uses) uses;
  {
    const std::lock_guard guard(batch_lock_);
    uses.swap(operation.uses);
  }
  const bool ok = operation.status.ok();
  for (const Use& use : uses) {
    ValueWatch* const watch = use.writes() ? use.allocation().value_watch(!ok) : nullptr;
    if (watch == nullptr) continue;
    if (ok) {
      if (monitored()) watch->note_writer({progress_->id, operation.sequence});
      watch->written(use, operation.written_word(), operation.marker().get());
    } else {
      watch->write_skipped(use, operation.status, failed_ ? progress_ : nullptr);
    }
  }
}

void StreamState::retire(std::unique_ptr<StreamOperation> operation) noexcept {
  if (operation->traced) trace_->retiring(*operation);
  if (operation->traits.marks_writes) operation->work_ended(*this);
  if (!operation->uses.empty()) release_uses(*operation);
  const std::uint64_t sequence = operation->sequence;
  std::optional<Announcement> announcement;
  if (operation->traits.awaited) announcement.emplace(*progress_, sequence);
  operation->retire(*this);
  operation.reset();
  progress_->completed.publish(sequence);
  announcement.reset();
  progress_->completed.notify();
}

void StreamState::inspect(const std::function<bool(const StreamOperation&)>& visit) {
  const std::lock_guard guard(lock_);
  const std::lock_guard batch_guard(batch_lock_);
  for (std::size_t index = next_; index < batch_.size(); ++index) {
    if (!visit(*batch_[index])) return;
  }
  for (const auto& operation : incoming_) {
    if (!visit(*operation)) return;
  }
}

bool StreamState::will_reach_unaided(std::uint64_t sequence, bool past_jobs) {
  bool unaided = true;
  inspect([&](const StreamOperation& operation) {
    if (operation.sequence > sequence) return false;
    unaided = !can_be_held(operation) && (past_jobs || operation.kind() != trace::Kind::run);
    return unaided;
  });
  return unaided;
}

}  // namespace headrace::detail
