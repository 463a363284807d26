#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "compiler/lower/cpu_substitute.hpp"
#include "graph/program.hpp"
#include "headrace/executable.hpp"
#include "kernels/cpu/kernel.hpp"
#include "kernels/gpu/kernel.hpp"
#include "trace/span.hpp"

namespace headrace::compiler {

class GpuPlan;
class Planner;

/// Where an operand of a launch lies.
struct Place {
  enum class Kind { none, constant, input, output, arena };

  Kind kind = Kind::none;
  std::size_t index = 0;   ///< Which constant, input or output.
  std::size_t offset = 0;  ///< In bytes.
  /// The block around it, beyond which the launch touches nothing.
  std::size_t block_offset = 0, block_bytes = 0;
  std::byte* constant = nullptr;  ///< A constant's address on the host, with the offset.
};

/// It has one kernel. In a GPU's plan that is the CPU's only if the GPU has none for the problem.
struct Launch {
  kernels::cpu::KernelPointer kernel;
  kernels::gpu::KernelPointer gpu_kernel;
  std::vector<Place> operands;  ///< The problem's, and then the kernel's workspace if it has one.
  ir::OriginPointer origin;
  std::string_view type;  ///< The origin's operator, or what was recognised around it.
  double flops = 0;       ///< Of a product or a convolution.
  std::string fused;      ///< What it does beside its origin's operator.
  /// The nodes in it that a fusion passed over, and why.
  std::vector<std::pair<ir::OriginPointer, std::string_view>> unfused;
  trace::Work work;    ///< For the monitor. A GPU's label is its `GpuPlan`'s to make.
  bool exact = false;  ///< As `trace::Label::exact`.
  /// Beside a `gpu_kernel`, since only building that shows whether the device can run it.
  std::function<CpuSubstitute()> substitute;
};

inline trace::LabelPointer label_of(const Launch& launch, std::string_view kernel,
                                    bool falls_back = false) {
  return trace::make_label({launch.origin->name,
                            std::string(launch.type),
                            {{"kernel", std::string(kernel)}},
                            falls_back,
                            launch.exact});
}

inline PlanSummary::Launch summary_of(const Launch& launch, std::string_view kernel) {
  PlanSummary::Launch summary{.kernel = std::string(kernel),
                              .node = launch.origin->describe(),
                              .flops = launch.flops,
                              .fused = launch.fused};
  for (const auto& [origin, reason] : launch.unfused)
    summary.unfused.push_back(origin->describe() + ": " + std::string(reason));
  return summary;
}

/// A flat list of launches for one set of input shapes. It is immutable, so runs can share it.
struct Plan {
  std::vector<Launch> launches;
  std::vector<std::shared_ptr<const Blob>> constants;
  std::size_t arena_bytes = 0;
  std::vector<std::size_t> input_bytes;
  std::vector<ir::Type> outputs;
  bool brief = false;                        ///< As `TileJob::is_brief`.
  std::chrono::nanoseconds expected_time{};  ///< As `TileJob::expected_time`.
  std::shared_ptr<GpuPlan> on_device;        ///< Null for the CPU.

  /// One of this plan's inputs or outputs, or one of its loop's results.
  struct Source {
    enum class Kind { input, output, loop };

    Kind kind{};
    std::size_t index = 0;
  };
  struct Loop {
    std::shared_ptr<Planner> body;
    ir::OriginPointer origin;
    std::vector<Source> arguments;
    std::size_t states = 0;
    std::vector<ir::Type> collected;  ///< What is known of them if no step is taken.
  };

  /// At a loop, or where a shape or a branch depends on data, the plan stops. Its outputs are then
  /// values that the rest of the program needs, which is planned once they are there.
  std::shared_ptr<Planner> rest;
  std::vector<Source> rest_inputs;
  std::optional<Loop> loop;       ///< It runs between this plan and the rest.
  std::vector<ir::Type> results;  ///< What is known of the whole program's outputs.
};

}  // namespace headrace::compiler
