#include "executor/gpu/arena_layout.hpp"

#include <set>

#include "base/division.hpp"
#include "kernels/gpu/loaded_kernel.hpp"

namespace headrace::detail {

std::vector<std::size_t> updated_inputs(const compiler::Plan& plan) {
  std::set<std::size_t> inputs;
  for (const compiler::Launch& launch : plan.launches) {
    for (const compiler::Place& place : launch.operands) {
      if (place.kind == compiler::Place::Kind::input && place.role == kernels::Role::update)
        inputs.insert(place.index);
    }
  }
  return {inputs.begin(), inputs.end()};
}

driver::Region operand_region(const compiler::Place& place, const driver::Region& whole) {
  if (place.kind == compiler::Place::Kind::none || place.block_bytes == 0) return {};
  return whole.part(place.offset, place.block_offset + place.block_bytes - place.offset);
}

driver::Region GpuMemory::region_of(const compiler::Place& place) const {
  using Kind = compiler::Place::Kind;
  return operand_region(place, place.kind == Kind::input    ? inputs[place.index]
                               : place.kind == Kind::output ? outputs[place.index]
                                                            : arena);
}

ArenaLayout::ArenaLayout(const compiler::Plan& plan, bool has_staging) {
  reserve(plan.arena_bytes);
  static_assert(sizeof(kernels::gpu::Failure) <= result_offset);
  report_ = reserve(result_offset + most_result_bytes);
  if (!has_staging) return;
  std::vector<std::size_t> input_bytes = plan.input_bytes;
  for (const std::size_t index : updated_inputs(plan)) input_bytes[index] = 0;
  for (const std::size_t bytes : input_bytes) inputs_.push_back(reserve(bytes));
  for (const ir::Type& type : plan.outputs) outputs_.push_back(reserve(type.bytes()));
}

ArenaLayout::Extent ArenaLayout::reserve(std::size_t size) {
  constexpr std::size_t alignment = 256;
  const Extent extent{bytes_, size};
  bytes_ += round_up(static_cast<std::int64_t>(size), alignment);
  return extent;
}

GpuMemory ArenaLayout::memory_in(const driver::Region& arena) const {
  return {arena, report_in(arena).part(0, sizeof(kernels::gpu::Failure))};
}

GpuMemory ArenaLayout::staged_memory_in(const driver::Region& arena) const {
  GpuMemory memory = memory_in(arena);
  for (const Extent& input : inputs_) memory.inputs.push_back(input.in(arena));
  for (const Extent& output : outputs_) memory.outputs.push_back(output.in(arena));
  return memory;
}

}  // namespace headrace::detail
