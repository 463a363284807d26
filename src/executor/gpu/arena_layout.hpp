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

/// A GPU's arena holds the plan's intermediate values, then the report, and then, if the plan may
/// be replayed, a staging area for each input and output. The report is what a run reads back: the
/// record of a failure, and after it room for one small result.
class ArenaLayout {
 public:
  static constexpr std::size_t result_offset = 32, most_result_bytes = 224;

  ArenaLayout(const compiler::Plan& plan, bool has_staging);

  std::size_t bytes() const { return bytes_; }
  /// The memory of a run, still without its inputs and outputs.
  GpuMemory memory_in(const driver::Region& arena) const;
  /// The memory of a replay, whose inputs and outputs are the staging areas. Those of the inputs
  /// follow each other. An input that the plan updates has an empty one.
  GpuMemory staged_memory_in(const driver::Region& arena) const;
  driver::Region report_in(const driver::Region& arena) const { return report_.in(arena); }

 private:
  struct Extent {
    std::size_t offset = 0, size = 0;

    driver::Region in(const driver::Region& whole) const { return whole.part(offset, size); }
  };

  Extent reserve(std::size_t size);

  std::size_t bytes_ = 0;
  Extent report_;
  std::vector<Extent> inputs_, outputs_;
};

/// The inputs that the plan's launches write to, such as KV caches, in order.
std::vector<std::size_t> updated_inputs(const compiler::Plan& plan);

/// The part of `whole`, which is the operand's constant, input, output or arena, that it may touch.
driver::Region operand_region(const compiler::Place& place, const driver::Region& whole);

}  // namespace headrace::detail
