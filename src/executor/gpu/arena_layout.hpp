#pragma once

#include <cstddef>
#include <vector>

#include "compiler/plan.hpp"
#include "driver/memory.hpp"

namespace headrace::detail {

/// The memory of one run of a plan on a GPU.
struct GpuMemory {
  driver::Region arena;
  driver::Region failure;  ///< Where a kernel records a `kernels::gpu::Failure`.
  std::vector<driver::Region> inputs = {}, outputs = {};

  /// From the operand's first byte to the end of its block. It must not be a constant.
  driver::Region region_of(const compiler::Place& place) const;
};

/// A GPU's arena holds the plan's intermediate values, then the record of a failure, and then, if
/// the plan may be replayed, a staging area for each input and output.
class ArenaLayout {
 public:
  ArenaLayout(const compiler::Plan& plan, bool has_staging);

  std::size_t bytes() const { return bytes_; }
  /// The memory of a run, still without its inputs and outputs.
  GpuMemory memory_in(const driver::Region& arena) const;
  /// The memory of a replay, whose inputs and outputs are the staging areas.
  GpuMemory staged_memory_in(const driver::Region& arena) const;

 private:
  struct Extent {
    std::size_t offset = 0, size = 0;

    driver::Region in(const driver::Region& whole) const {
      return {whole.memory, whole.offset + offset, size};
    }
  };

  Extent reserve(std::size_t size);

  std::size_t bytes_ = 0;
  Extent failure_;
  std::vector<Extent> inputs_, outputs_;
};

/// The part of `whole`, which is the operand's constant, input, output or arena, that it may touch.
driver::Region operand_region(const compiler::Place& place, const driver::Region& whole);

}  // namespace headrace::detail
