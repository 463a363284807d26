#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "graph/program.hpp"
#include "kernels/cpu/kernel.hpp"

namespace headrace::compiler {

class Planner;

/// Where an operand of a launch lies.
struct Place {
  enum class Kind { none, constant, input, output, arena };

  Kind kind = Kind::none;
  std::size_t index = 0;   ///< Which constant, input or output.
  std::size_t offset = 0;  ///< In bytes.
};

struct Launch {
  kernels::cpu::KernelPointer kernel;
  std::vector<Place> operands;
  ir::OriginPointer origin;
  double flops = 0;
};

/// A flat list of launches for one set of input shapes. It is immutable, so runs can share it.
struct Plan {
  std::vector<Launch> launches;
  std::vector<std::shared_ptr<const Blob>> constants;
  std::size_t arena_bytes = 0;
  std::vector<ir::Type> outputs;

  /// Where a shape depends on data, the plan stops. Its outputs are then values that the rest of
  /// the program needs, which is planned once they are there.
  std::shared_ptr<Planner> rest;
  std::vector<Place> rest_inputs;  ///< Each is an input or an output of this plan.
  std::vector<ir::Type> results;   ///< What is known of the whole program's outputs.
};

}  // namespace headrace::compiler
