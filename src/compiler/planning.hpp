#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "compiler/plan.hpp"
#include "compiler/stages.hpp"
#include "compiler/target.hpp"
#include "headrace/shape.hpp"

namespace headrace {
struct CompileOptions;
}

namespace headrace::compiler {

/// One input of a program, as planning sees it.
struct PlanInput {
  const Shape* shape = nullptr;
  /// If set, the input becomes a constant with these elements.
  std::optional<std::span<const std::byte>> elements = {};
};

/// A program that is planned as far as the shapes of its inputs allow.
struct StagedPlan {
  Plan first;
  /// Empty unless the program has a loop, or a branch or a shape that depends on data.
  std::vector<Stage> later;
  std::vector<ValueSlot> first_outputs;  ///< Where later stages find the outputs of the first.
  std::size_t slot_count = 0;
  std::vector<ir::Type> results;  ///< What is known of the whole program's outputs.
};

/// Specialises a prepared program for the inputs, cuts it into stages, and lowers the first.
StagedPlan plan_program(ir::Program program, std::span<const PlanInput> inputs,
                        const CompileOptions& options, const Target& target);

}  // namespace headrace::compiler
