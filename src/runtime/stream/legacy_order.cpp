#include "runtime/stream/legacy_order.hpp"

#include <algorithm>
#include <mutex>

#include "runtime/access.hpp"
#include "runtime/tensor_state.hpp"

namespace headrace::detail {
namespace {

// The application's own code that declares no buffers may use any.
bool may_use_any_bytes(const StreamOperation& operation) {
  const trace::Kind kind = operation.kind();
  return operation.uses.empty() && kind != trace::Kind::none && kind != trace::Kind::run;
}

}  // namespace

bool LegacyOrder::StreamlessRun::conflicts_with(const Use& use) const {
  const ByteRange bytes(use.region());
  const auto overlaps = [&](const ByteRange& other) { return bytes.overlaps(other); };
  const auto conflicts = [&](const LateUse& late) {
    const std::shared_ptr<const TensorState> tensor = late.tensor.lock();
    return (late.writes || use.writes()) && tensor && tensor->placed() &&
           overlaps(ByteRange(region_of(tensor->buffer())));
  };
  return std::ranges::any_of(writes, overlaps) ||
         (use.writes() && std::ranges::any_of(reads, overlaps)) ||
         std::ranges::any_of(late_uses, conflicts);
}

void LegacyOrder::add(const StreamOperation& operation, std::uint64_t completed) {
  const std::lock_guard guard(lock_);
  if (!operation.traits.streamless) {
    binding_ = operation.sequence;
    runs_.clear();
    return;
  }
  for (; !runs_.empty() && runs_.front().sequence <= completed; runs_.pop_front())
    binding_ = runs_.front().sequence;
  StreamlessRun run{operation.sequence};
  for (const Use& use : operation.uses)
    (use.writes() ? run.writes : run.reads).emplace_back(use.region());
  if (operation.extras) run.late_uses = operation.extras->late_uses;
  runs_.push_back(std::move(run));
}

std::uint64_t LegacyOrder::last_before(const StreamOperation& urgent) {
  const bool uses_any = may_use_any_bytes(urgent);
  const std::lock_guard guard(lock_);
  const auto last = std::find_if(runs_.rbegin(), runs_.rend(), [&](const StreamlessRun& run) {
    return uses_any || std::ranges::any_of(urgent.uses,
                                           [&](const Use& use) { return run.conflicts_with(use); });
  });
  return last != runs_.rend() ? last->sequence : binding_;
}

}  // namespace headrace::detail
