#pragma once

// Decides which stage computes each node. stages.cpp builds the stages from that.

#include <cstddef>
#include <vector>

#include "graph/program.hpp"

namespace headrace::compiler {

struct StageAssignment {
  struct Node {
    std::size_t stage = 0;
    /// Whether each stage that uses the node has a copy of it, instead of reading it from a slot.
    bool is_copied = false;
    /// Whether it should become a constant when its stage is planned, as arithmetic on sizes does.
    bool folds = false;
  };

  std::vector<Node> nodes;
  /// For each stage, the `ir::While` that it consists of, or `ir::absent`.
  std::vector<ir::ValueId> loops;
};

/// Each node goes into the earliest stage that can plan it. A stage has at most one condition, so
/// that n conditions need 2n plans and not 2^n.
StageAssignment assign_stages(const ir::Program& program);

}  // namespace headrace::compiler
