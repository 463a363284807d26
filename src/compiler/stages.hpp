#pragma once

// Cuts a program where planning has to wait for data: at a condition, a loop, or a size that is
// computed. The stages run in order, and pass values to each other through numbered slots.

#include <cstddef>
#include <limits>
#include <optional>
#include <vector>

#include "graph/program.hpp"

namespace headrace::compiler {

using ValueSlot = std::size_t;
/// For a loop's result that nothing reads.
inline constexpr ValueSlot no_slot = std::numeric_limits<ValueSlot>::max();

struct Stage {
  struct Input {
    ValueSlot slot = 0;
    bool by_value = false;  ///< Whether its elements decide a shape or a branch of this stage.
    bool is_last_use = false;
  };
  struct Loop {
    ir::OriginPointer origin;
    std::size_t states = 0, joined = 0;
    std::vector<ir::Type> collected;  ///< The types of one step's values, as the body has them.
  };

  /// The stage's own nodes, or the body if the stage is a loop. Planning may cut it again, as it
  /// does for a branch that holds further conditions.
  ir::Program program;
  /// Empty for the first stage, which reads the inputs of the whole program where they are.
  std::vector<Input> inputs = {};
  /// Empty for the last stage, which gives the outputs of the whole program.
  std::vector<ValueSlot> outputs = {};
  std::optional<Loop> loop = {};
};

struct StagedProgram {
  /// The first can be lowered as it is. Neither the first nor the last is a loop.
  std::vector<Stage> stages;
  /// The first slots hold the inputs of the whole program.
  std::size_t slot_count = 0;
};

/// Takes a specialised program. Time and memory are about linear in its nodes.
StagedProgram cut_into_stages(ir::Program program, std::size_t input_count);

}  // namespace headrace::compiler
