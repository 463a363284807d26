#include <limits>
#include <numeric>

#include "base/fail.hpp"
#include "graph/ops/composite.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

template <class T>
ValueId from_values(NodeImport& node, std::span<const T> values, Indices sizes) {
  return node.constant({dtype_of<T>(), std::move(sizes)},
                       Blob::copy_of(values.data(), values.size_bytes()));
}

ValueId import_constant(NodeImport& node) {
  if (const auto* one = node.find("value_float")) return node.scalar(DType::f32, one->f);
  if (const auto* one = node.find("value_int")) return from_values<Index>(node, {&one->i, 1}, {});
  if (const auto* many = node.find("value_ints")) return node.integers(many->ints);
  if (const auto* many = node.find("value_floats")) {
    return from_values<float>(node, many->floats, {std::ssize(many->floats)});
  }
  const AttributeProto& value = node.required("value");
  if (!value.tensor) node.refuse("its value is not a tensor");
  return node.tensor(*value.tensor);
}

std::string unsupported_value(Attributes& node) {
  if (node.find("sparse_value") != nullptr) return "a sparse value";
  if (node.find("value_string") != nullptr || node.find("value_strings") != nullptr)
    return "the element type string";
  const AttributeProto* value = node.find("value");
  if (value == nullptr || !value->tensor || find_dtype(value->tensor->data_type)) return {};
  return "the element type " + type_name(value->tensor->data_type);
}

ValueId import_constant_of_shape(NodeImport& node) {
  const AttributeProto* value = node.find("value");
  const ValueId fill = value != nullptr && value->tensor
                           ? node.reshape(node.tensor(*value->tensor), {})
                           : node.scalar(DType::f32, 0);
  return node.add(ir::Expand{}, {fill, node.input()});
}

ValueId entry(NodeImport& node, ValueId list, Index index) {
  return node.slice(list, 0, index, index + 1);
}

ValueId import_split(NodeImport& node) {
  ValueId x = node.input();
  const Index count = node.integer("num_outputs", static_cast<Index>(node.output_count()));
  const ValueId lengths = node.list_input("split", 13, 1);
  if (count < 1 || std::cmp_not_equal(count, node.output_count()) ||
      (lengths != absent && ir::differ(node.type(lengths).element_count(), count))) {
    node.refuse(
        fmt::format("the number of parts is not that of its {} outputs", node.output_count()));
  }
  const Index split_axis = node.integer("axis", 0);
  const ValueId axis = node.integers({split_axis});
  // Without lengths the parts are equal, except that from opset 18 the last may be shorter.
  const ValueId size = node.add(ir::Gather{}, {node.shape_of(x), axis});
  const ValueId rounded_up = node.apply(ScalarOp::add, size, node.integers({count - 1}));
  const ValueId equal_length = node.apply(ScalarOp::divide, rounded_up, node.integers({count}));

  if (lengths != absent) {
    x = node.add(ir::CheckParts{split_axis}, {x, node.add(ir::Reduce{ReduceOp::sum}, {lengths})});
  } else if (node.opset() < 18) {
    x = node.add(ir::CheckParts{split_axis},
                 {x, node.apply(ScalarOp::multiply, equal_length, node.integers({count}))});
  }
  std::vector<ValueId> parts;
  ValueId start = node.integers({0});
  for (Index part = 0; part < count; ++part) {
    const ValueId end = node.apply(ScalarOp::add, start,
                                   lengths != absent ? entry(node, lengths, part) : equal_length);
    parts.push_back(node.add(ir::Slice{}, {x, start, end, axis}));
    start = end;
  }
  node.more_outputs.assign(parts.begin() + 1, parts.end());
  return parts.front();
}

// Each axis gets a new one in front of it, to broadcast along, and then the two are merged.
ValueId import_tile(NodeImport& node) {
  const ValueId x = node.input(0);
  const ValueId repeats = node.input(1);
  const Index rank = node.rank(x);
  if (rank == 0) return x;
  Indices new_axes;
  std::vector<ValueId> spread;
  for (Index axis = 0; axis < rank; ++axis) {
    new_axes.push_back(2 * axis);
    spread.push_back(entry(node, repeats, axis));
    spread.push_back(node.integers({1}));
  }
  const ValueId spaced = node.add(ir::Unsqueeze{}, {x, node.integers(new_axes)});
  const ValueId copies = node.add(ir::Expand{}, {spaced, node.add(ir::Concat{}, spread)});
  return node.add(ir::Reshape{},
                  {copies, node.apply(ScalarOp::multiply, node.shape_of(x), repeats)});
}

// Spreads amounts that are given for some axes over all: a product with the matrix that has a one
// where an entry names an axis.
ValueId amounts_for_all_axes(NodeImport& node, ValueId amounts, ValueId axes, Index rank) {
  Indices all(rank);
  std::iota(all.begin(), all.end(), 0);
  const ValueId numbers = node.integers(all);
  const ValueId named = node.add(ir::Gather{}, {numbers, node.reshape(axes, Indices{-1, 1})});
  const ValueId matrix = node.cast(node.apply(ScalarOp::equal, named, numbers), DType::i64);
  return node.reshape(node.add(ir::Matmul{}, {node.reshape(amounts, Indices{2, -1}), matrix}),
                      Indices{-1});
}

ValueId import_pad(NodeImport& node) {
  const ValueId x = node.input();
  ValueId amounts = node.opset() >= 11 ? node.input(1) : node.integers(node.required("pads").ints);
  if (const ValueId axes = node.optional_input(3); axes != absent) {
    amounts = amounts_for_all_axes(node, amounts, axes, node.rank(x));
  }
  ValueId fill = node.optional_input(2);
  if (fill == absent)
    fill = node.cast(node.scalar(DType::f32, node.real("value", 0)), node.dtype(x));
  return node.add(ir::Pad{}, {x, fill, amounts});
}

ValueId import_trilu(NodeImport& node) {
  const ValueId x = node.input();
  const auto count_along = [&](Index axis) {
    const ValueId size = node.add(
        ir::Gather{}, {node.shape_of(x), node.scalar(DType::i64, static_cast<double>(axis))});
    return node.add(ir::Range{}, {node.scalar(DType::i64, 0), size, node.scalar(DType::i64, 1)});
  };
  const ValueId rows = node.add(ir::Unsqueeze{}, {count_along(-2), node.integers({1})});
  const ValueId diagonal = node.apply(ScalarOp::subtract, count_along(-1), rows);
  const ValueId edge = node.optional_input(1) != absent ? node.reshape(node.input(1), {})
                                                        : node.scalar(DType::i64, 0);
  const ValueId kept = node.flag("upper", true) ? node.apply(ScalarOp::less_equal, edge, diagonal)
                                                : node.apply(ScalarOp::less_equal, diagonal, edge);
  return node.select(kept, x, node.scalar_like(x, 0));
}

void add_rearrangements(OperatorTable& table) {
  table["Reshape"] = {[](NodeImport& node) {
    return node.add(ir::Reshape{.zero_copies = !node.flag("allowzero")},
                    {node.input(0), node.input(1)});
  }};
  table["Flatten"] = {[](NodeImport& node) {
    return node.add(ir::Flatten{node.integer("axis", 1)}, {node.input()});
  }};
  table["Squeeze"] = {[](NodeImport& node) {
    return node.add(ir::Squeeze{}, {node.input(), node.list_input("axes", 13, 1)});
  }};
  table["Unsqueeze"] = {[](NodeImport& node) {
    return node.add(ir::Unsqueeze{}, {node.input(), node.list_input("axes", 13, 1)});
  }};
  table["Transpose"] = {
      [](NodeImport& node) { return node.add(ir::Transpose{node.list("perm")}, {node.input()}); }};
  table["Expand"] = {
      [](NodeImport& node) { return node.add(ir::Expand{}, {node.input(0), node.input(1)}); }};
  table["Concat"] = {[](NodeImport& node) {
    return node.add(ir::Concat{node.required("axis").i}, node.all_inputs());
  }};
  table["Slice"] = {[](NodeImport& node) {
    return node.add(ir::Slice{},
                    {node.input(), node.list_input("starts", 10, 1), node.list_input("ends", 10, 2),
                     node.list_input("axes", 10, 3), node.optional_input(4)});
  }};
  table["Split"] = {import_split};
  table["Tile"] = {import_tile};
  table["Trilu"] = {import_trilu};
  table["Pad"] = {import_pad, [](Attributes& node) {
                    const std::string_view mode = node.text("mode", "constant");
                    return mode == "constant" ? "" : fmt::format("the mode {}", mode);
                  }};
}

const std::map<std::string_view, std::optional<ScalarOp>>& scatter_reductions() {
  static const std::map<std::string_view, std::optional<ScalarOp>> reductions{
      {"none", std::nullopt},
      {"add", ScalarOp::add},
      {"mul", ScalarOp::multiply},
      {"min", ScalarOp::min},
      {"max", ScalarOp::max}};
  return reductions;
}

Operator scatter(bool along_axis) {
  return {[along_axis](NodeImport& node) {
            ir::Scatter op{.combine = scatter_reductions().at(node.text("reduction", "none"))};
            if (along_axis) op.axis = node.integer("axis", 0);
            return node.add(op, {node.input(0), node.input(1), node.input(2)});
          },
          [](Attributes& node) {
            const std::string_view name = node.text("reduction", "none");
            return scatter_reductions().contains(name) ? "" : fmt::format("the reduction {}", name);
          }};
}

void add_lookups(OperatorTable& table) {
  table["Gather"] = {[](NodeImport& node) {
    return node.add(ir::Gather{node.integer("axis", 0)}, {node.input(0), node.input(1)});
  }};
  table["GatherElements"] = {[](NodeImport& node) {
    return node.add(ir::GatherElements{node.integer("axis", 0)}, {node.input(0), node.input(1)});
  }};
  table["GatherND"] = {[](NodeImport& node) {
    return node.add(ir::GatherND{node.integer("batch_dims", 0)}, {node.input(0), node.input(1)});
  }};
  table["Scatter"] = table["ScatterElements"] = scatter(true);
  table["ScatterND"] = scatter(false);
  table["NonZero"] = {[](NodeImport& node) { return ir::non_zero(node, node.input()); }};
}

}  // namespace

void add_shape_operators(OperatorTable& table) {
  add_rearrangements(table);
  add_lookups(table);
  table["Constant"] = {import_constant, unsupported_value};
  table["ConstantOfShape"] = {import_constant_of_shape, unsupported_value};
  table["Range"] = {[](NodeImport& node) {
    node.find("stash_type");  // Half-precision ranges are always computed wide.
    return node.add(ir::Range{}, {node.input(0), node.input(1), node.input(2)});
  }};
  table["Shape"] = {[](NodeImport& node) {
    return node.add(ir::ShapeOf{node.integer("start", 0),
                                node.integer("end", std::numeric_limits<Index>::max())},
                    {node.input()});
  }};
  table["Size"] = {[](NodeImport& node) {
    return node.add(ir::Reduce{ReduceOp::product}, {node.shape_of(node.input())});
  }};
}

}  // namespace headrace::onnx
