#include "executor/gpu/arena_layout.hpp"

#include "base/division.hpp"
#include "kernels/gpu/loaded_kernel.hpp"

namespace headrace::detail {

driver::Region operand_region(const compiler::Place& place, const driver::Region& whole) {
  if (place.kind == compiler::Place::Kind::none || place.block_bytes == 0) return {};
  return {whole.memory, whole.offset + place.offset,
          place.block_offset + place.block_bytes - place.offset};
}

driver::Region GpuMemory::region_of(const compiler::Place& place) const {
  using Kind = compiler::Place::Kind;
  return operand_region(place, place.kind == Kind::input    ? inputs[place.index]
                               : place.kind == Kind::output ? outputs[place.index]
                                                            : arena);
}

ArenaLayout::ArenaLayout(const compiler::Plan& plan, bool has_staging) {
  reserve(plan.arena_bytes);
  failure_ = reserve(sizeof(kernels::gpu::Failure));
  if (!has_staging) return;
  for (const std::size_t bytes : plan.input_bytes) inputs_.push_back(reserve(bytes));
  for (const ir::Type& type : plan.outputs) outputs_.push_back(reserve(type.bytes()));
}

ArenaLayout::Extent ArenaLayout::reserve(std::size_t size) {
  constexpr std::size_t alignment = 256;
  const Extent extent{bytes_, size};
  bytes_ += round_up(static_cast<std::int64_t>(size), alignment);
  return extent;
}

GpuMemory ArenaLayout::memory_in(const driver::Region& arena) const {
  return {arena, failure_.in(arena)};
}

GpuMemory ArenaLayout::staged_memory_in(const driver::Region& arena) const {
  GpuMemory memory = memory_in(arena);
  for (const Extent& input : inputs_) memory.inputs.push_back(input.in(arena));
  for (const Extent& output : outputs_) memory.outputs.push_back(output.in(arena));
  return memory;
}

}  // namespace headrace::detail
