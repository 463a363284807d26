#pragma once

#include <string>
#include <vector>

#include "generation/loading/model_folder.hpp"
#include "graph/program.hpp"

namespace headrace::generation {

using ir::absent;
using ir::Index;
using ir::Indices;
using ir::ValueId;

/// A decoder as its file has it, but for a merged one only the branch that has a past. Its first
/// output is the logits.
struct DecoderProgram {
  enum class Role { tokens, mask, positions, past };
  struct Input {
    std::string name;
    Role role = Role::past;
  };

  ir::Program program;
  std::vector<Input> inputs = {};  ///< By the index of their nodes.
  /// For each node, whether it depends on the values of tokens, and not only on their number.
  std::vector<bool> is_activation = {};

  bool is(ValueId id, Role role) const {
    const auto* input = program[id].as<ir::Input>();
    return input != nullptr && inputs[input->index].role == role;
  }
};

DecoderProgram read_decoder(const ModelFolder& folder);

/// Whether the node is a product with weights or with other values, in any number format.
bool is_matrix_product(const ir::Node& node);

}  // namespace headrace::generation
