#include "stand_in/driver/library.hpp"

#include <algorithm>

namespace stand_in {
namespace {

constexpr std::size_t workspace_alignment = 256;
constexpr std::size_t spoiled_workspace = 64 << 10;

Operands<std::byte*> bind(const Operands<Span>& spans) {
  const auto use = [](const Span& span) { return span.allocation ? span.use() : nullptr; };
  return {use(spans.a), use(spans.b), use(spans.addend), use(spans.bias), use(spans.result)};
}

void claim_workspace(const char* library, const Span& workspace, Stream& stream) {
  Point& last = workspace.allocation->workspace_uses[workspace.offset];
  if (!stream.is_after(last)) violation("two streams may use one %s workspace at once", library);
  last = stream.end();
  ++last.count;
}

}  // namespace

void require_modelled(bool modelled) {
  if (!modelled) violation("%s is given something that is not modelled", Call::name());
}

Span aligned_span(const void* pointer, std::size_t bytes, std::size_t alignment) {
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  if (address % alignment != 0) {
    violation("%s: %p is not aligned to the %zu bytes that were promised", Call::name(), pointer,
              alignment);
  }
  return addressable(address, bytes);
}

Work library_work(const char* library, const Operands<Span>& operands, const void* workspace,
                  std::size_t workspace_bytes,
                  std::function<void(const Operands<std::byte*>&)> compute) {
  Work work;
  Span scratch;
  if (workspace_bytes > 0) {
    scratch = aligned_span(workspace, workspace_bytes, workspace_alignment);
    work.on_submit = [=](Stream& target) { claim_workspace(library, scratch, target); };
  }
  work.run = [=, compute = std::move(compute)] {
    // Only its two ends, since it is large.
    if (const std::size_t size = std::min(workspace_bytes, spoiled_workspace); size > 0) {
      fill_with_garbage(scratch.use(), size);
      fill_with_garbage(scratch.use() + workspace_bytes - size, size);
    }
    const Operands<std::byte*> data = bind(operands);
    {
      const Unlocked unlocked;
      compute(data);
    }
    bind(operands);  // Nothing may have been freed meanwhile.
  };
  return work;
}

}  // namespace stand_in
