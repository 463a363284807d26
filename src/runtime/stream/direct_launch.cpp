#include "runtime/stream/direct_launch.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/issued_work.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::detail {
namespace {

// Null for a scalar.
Allocation* allocation_of(const KernelArgument& argument) {
  return Handles::allocation(Handles::buffer(argument));
}

// Whether the stream need not wait for the memory, fail because of it, or tell anybody of a write.
// A job poisons its results before it passes, so those two are read in the opposite order.
bool is_plain_to_use(Allocation& memory, const std::shared_ptr<Progress>& stream) {
  const ProgressPoint& previous = memory.inherited_use();
  return (previous.progress == stream || previous.passed()) && !memory.has_value_watch() &&
         (!memory.had_unchecked_write() || memory.unchecked_write().passed()) &&
         !memory.has_poisoned_bytes();
}

}  // namespace

void bind_argument(const KernelArgument& argument, BoundArgument& bound) {
  const std::span<const std::byte> scalar = Handles::scalar(argument);
  bound.scalar_size = scalar.size();
  bound.access = Handles::access(argument);
  if (const Allocation* const memory = allocation_of(argument)) {
    const Buffer& buffer = Handles::buffer(argument);
    bound.region = memory->region(Handles::offset(buffer), buffer.size());
  } else {
    bound.region = {};
    // All of its array, since a copy of fixed size needs no call.
    std::memcpy(bound.scalar.data(), scalar.data(), KernelArgument::max_scalar_size);
  }
}

IssuedLaunches::IssuedLaunches() : StreamOperation({}) {
  uses.reserve(DirectLaunch::most_arguments);
}

void IssuedLaunches::add(const DirectLaunch& launch, std::uint64_t number) noexcept {
  if (sequence != 0) ++joined;
  sequence = number;
  const auto kernels = std::span(kernels_).first(kernel_count_);
  if (std::ranges::find(kernels, launch.kernel) == kernels.end())
    kernels_[kernel_count_++] = launch.kernel;
  for (const KernelArgument& argument : launch.arguments) {
    const Allocation* const memory = allocation_of(argument);
    if (memory == nullptr) continue;
    const Buffer& buffer = Handles::buffer(argument);
    const Access access = Handles::access(argument);
    const auto covers = [&](const Use& use) {
      return &use.allocation() == memory && use.offset == Handles::offset(buffer) &&
             use.size == buffer.size() && (use.writes() || access == Access::in);
    };
    if (std::ranges::none_of(uses, covers)) uses.emplace_back(buffer, access, "launch");
  }
}

// It does what `enqueue` and `issue` would for an operation that passes every gate.
bool StreamState::launch_directly(const DirectLaunch& launch) {
  if (monitored() || races::tracking() || max_pending_ != 0 || legacy_order_) return false;
  if (!non_blocking_ && !context_.is_legacy_stream_idle()) return false;
  for (const KernelArgument& argument : launch.arguments) {
    Allocation* const memory = allocation_of(argument);
    if (memory != nullptr && !is_plain_to_use(*memory, progress_)) return false;
  }

  std::unique_lock lock(lock_);
  if (issuer_ != Issuer::none || failed_ || progress_->generation != process_generation() ||
      !issued_work_->prepare_for_launch()) {
    return false;
  }
  context_.check_open();
  // The orders of `submitted_` are those of `enqueue`.
  const std::uint64_t sequence = submitted_.load(std::memory_order_relaxed) + 1;
  for (const KernelArgument& argument : launch.arguments) {
    if (Allocation* const memory = allocation_of(argument)) memory->note_use(progress_, sequence);
  }
  submitted_.store(sequence, std::memory_order_release);
  become_issuer();
  lock.unlock();

  context_.count_launch();
  issued_work_->launch(launch, sequence);

  Hold released;  // Dropped after the lock.
  lock.lock();
  const bool has_more = !incoming_.empty();
  if (!has_more) released = resign_as_issuer();
  lock.unlock();
  if (has_more) issue_here();
  return true;
}

}  // namespace headrace::detail
