#include <algorithm>
#include <map>

#include "base/floats.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"

namespace headrace::compiler {
namespace {

bool is_constant_matrix(const ir::Node& node) {
  return node.is<ir::Constant>() && (node.type.dtype == DType::f32 || is_half(node.type.dtype)) &&
         node.type.rank() == 2 && node.type.element_count() > 0;
}

// Matmuls with constant matrices, grouped by their input and the type of their weights.
using Projections = std::map<std::pair<ValueId, DType>, std::vector<ValueId>>;

// Only those whose results are reshaped count: splitting a row into heads works on a slice, where
// other users might copy it.
Projections find_projections(const ir::Program& program) {
  std::vector<int> uses(program.size());
  std::vector<bool> only_reshaped(program.size(), true);
  for (const ValueId output : program.outputs) only_reshaped[output] = false;
  for (const ir::Node& node : program.nodes) {
    for (const ValueId operand : node.operands) {
      if (operand == absent) continue;
      ++uses[operand];
      if (!node.is<ir::Reshape>() && !node.is<ir::ShapeOf>()) only_reshaped[operand] = false;
    }
  }
  Projections groups;
  for (ValueId id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    if (!node.is<ir::Matmul>() || !only_reshaped[id]) continue;
    const ValueId bias = node.operand(ir::bias_operand);
    if (node.as<ir::Matmul>()->epilogue == Epilogue{.bias = bias != absent} &&
        is_constant_matrix(program[node.operands[1]]) && uses[node.operands[1]] == 1 &&
        (bias == absent || program[bias].is<ir::Constant>())) {
      groups[{node.operands[0], program[node.operands[1]].type.dtype}].push_back(id);
    }
  }
  return groups;
}

// Gives the merged matmul, whose columns are those of each member in turn.
ValueId merge(Rewriter& rewriter, const std::vector<ValueId>& members) {
  ir::Builder builder = rewriter.builder(members.front());
  std::vector<ValueId> matrices;
  std::vector<ValueId> biases;
  for (const ValueId member : members) {
    const ir::Node& node = rewriter[member];
    matrices.push_back(node.operands[1]);
    biases.push_back(node.operand(ir::bias_operand));
    if (biases.back() == absent) {
      const ValueId columns = builder.integers({builder.type(matrices.back()).sizes[1]});
      biases.back() = builder.add(ir::Expand{}, {builder.scalar(DType::f32, 0), columns});
    }
  }
  const ValueId x = rewriter[members.front()].operands[0];
  const ValueId matrix = builder.add(ir::Concat{1}, std::move(matrices));
  return add_product(builder, ir::Matmul{{.bias = true}, declared_type(rewriter[members.front()])},
                     {x, matrix, builder.add(ir::Concat{0}, std::move(biases))});
}

ValueId pack_recurrence(Rewriter& rewriter, ValueId id, const Target& target, Packer& packer) {
  std::vector<ValueId> operands = rewriter[id].operands;
  const auto matrices = std::span(operands).subspan(ir::Recurrence::first_matrix);
  const auto packs = [&](ValueId matrix) {
    return is_constant_matrix(rewriter[matrix]) &&
           target.packed_type(rewriter.program(), rewriter[id], matrix);
  };
  if (!std::ranges::all_of(matrices, packs)) return absent;
  ir::Builder builder = rewriter.builder(id);
  for (ValueId& matrix : matrices) {
    matrix = builder.leaf(
        target.pack(rewriter.program(), rewriter[id], matrix, rewriter.uses(matrix) == 1, packer),
        rewriter[matrix].type);
  }
  return builder.add(rewriter[id].op, std::move(operands));
}

}  // namespace

Rewriter::Rule merge_projections(const ir::Program& program) {
  struct Group {
    std::vector<ValueId> members;
    ValueId merged = absent;
    Index next_column = 0;
  };
  std::map<ValueId, std::shared_ptr<Group>> group_of;
  for (const auto& [key, members] : find_projections(program)) {
    const auto rows = [&](ValueId id) { return program[program[id].operands[1]].type.sizes[0]; };
    const auto declared = [&](ValueId id) { return declared_type(program[id]); };
    const auto fits = [&, first = members[0]](ValueId id) {
      return rows(id) == rows(first) && declared(id) == declared(first);
    };
    if (members.size() < 2 || !std::ranges::all_of(members, fits)) continue;
    const auto group = std::make_shared<Group>(Group{members});
    for (const ValueId member : members) group_of[member] = group;
  }
  // Members are visited in the order in which they were listed.
  return [group_of = std::move(group_of)](Rewriter& rewriter, ValueId id) {
    const auto found = group_of.find(id);
    if (found == group_of.end()) return absent;
    Group& group = *found->second;
    if (group.merged == absent) group.merged = merge(rewriter, group.members);
    const Index start = group.next_column;
    group.next_column += rewriter[rewriter[id].operands[1]].type.sizes[1];
    return rewriter.builder(id).slice(group.merged, -1, start, group.next_column);
  };
}

Rewriter::Rule pack_weights(const Target& target, Packer& packer) {
  // Layers that share a weight, and use it alike, share its packed form.
  using Use = std::tuple<ValueId, DType, Index, Indices, Indices>;
  return [&target, &packer, packed = std::map<Use, ValueId>()](Rewriter& rewriter,
                                                               ValueId id) mutable {
    const ir::Node& node = rewriter[id];
    if (node.is<ir::Recurrence>()) return pack_recurrence(rewriter, id, target, packer);
    const auto* convolution = node.as<ir::Convolution>();
    if (convolution == nullptr && !node.is<ir::Matmul>() && !node.is<ir::ByteMatmul>())
      return absent;
    const ir::Node& weights = rewriter[node.operands[1]];
    const bool suits = node.is<ir::Matmul>()
                           ? is_constant_matrix(weights)
                           : weights.is<ir::Constant>() && weights.type.element_count() > 0;
    const std::optional<DType> storage =
        suits ? target.packed_type(rewriter.program(), node, node.operands[1]) : std::nullopt;
    if (!storage) return widen_weights(rewriter, id);

    Use use{node.operands[1], *storage, 0, {}, {}};
    if (convolution != nullptr) {
      use = {node.operands[1], *storage, convolution->groups, convolution->window.strides,
             convolution->window.dilations};
    }
    ir::Builder builder = rewriter.builder(id);
    const auto [entry, added] = packed.try_emplace(use, absent);
    if (added) {
      const bool last_use = rewriter.uses(node.operands[1]) == 1;
      entry->second = builder.leaf(
          target.pack(rewriter.program(), node, node.operands[1], last_use, packer), weights.type);
    }
    std::vector<ValueId> operands = node.operands;
    operands[1] = entry->second;
    return builder.add(node.op, std::move(operands));
  };
}

}  // namespace headrace::compiler
