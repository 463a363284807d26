#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "compiler/launch.hpp"

namespace headrace::compiler {

class GpuPlan;
class Planner;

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
