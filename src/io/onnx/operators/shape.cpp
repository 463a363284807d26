#include <limits>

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
  ValueId lengths = node.list_input("split", 13, 1);
  // Opset 1 also takes them as an input, of the data's type.
  if (node.opset() == 1 && node.maybe(1)) lengths = node.cast(node.input(1), DType::i64);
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

// Before opset 6 it repeats along one axis, and both numbers may be of any type.
ValueId repeats_of(NodeImport& node) {
  if (node.opset() >= 6) return node.input(1);
  const auto number = [&](std::size_t index) { return reshape(as(node[index], DType::i64), {1}); };
  return node.id(
      scatter_elements(integers(node[0], Indices(rank_of(node[0]), 1)), number(2), number(1)));
}

// Each axis gets a new one in front of it, to broadcast along, and then the two are merged.
ValueId import_tile(NodeImport& node) {
  const ValueId x = node.input(0);
  const ValueId repeats = repeats_of(node);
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
                    {node.input(0), node.list_input("shape", 5, 1)});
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
    const Index axis = node.opset() < 4 ? node.integer("axis", 1) : node.required("axis").i;
    return node.add(ir::Concat{.axis = axis, .skips_empty = true}, node.all_inputs());
  }};
  table["Slice"] = {[](NodeImport& node) {
    return node.add(ir::Slice{},
                    {node.input(), node.list_input("starts", 10, 1), node.list_input("ends", 10, 2),
                     node.list_input("axes", 10, 3), node.optional_input(4)});
  }};
  table["Split"] = {import_split};
  table["Tile"] = {import_tile};
  table["Trilu"] = {import_trilu};
}

Operator scatter(bool along_axis) {
  return on_values([along_axis](NodeImport& node) {
    constexpr std::optional<ScalarOp> ways[] = {std::nullopt,  ScalarOp::add, ScalarOp::multiply,
                                                ScalarOp::min, ScalarOp::max, ScalarOp::add};
    const int way = node.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
    ir::Scatter op{.combine = ways[way]};
    if (along_axis) op.axis = node.integer("axis", 0);
    if (way != 5) return compose::node(op, {node[0], node[1], node[2]});

    const DType dtype = node[0].dtype(), wide = is_floating(dtype)    ? DType::f64
                                                : dtype == DType::u64 ? dtype
                                                                      : DType::i64;
    const auto ones = [&](const Value& like) {
      return expand(scalar(like, wide, 1), shape_of(like));
    };
    const Value total = compose::node(op, {as(node[0], wide), node[1], as(node[2], wide)});
    const Value count = compose::node(op, {ones(node[0]), node[1], ones(node[2])});
    // A mean of integers is rounded down.
    return as((is_floating(dtype) ? total : total - mod(total, count)) / count, dtype);
  });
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
    const ir::ShapeOf op{node.integer("start", 0),
                         node.integer("end", std::numeric_limits<Index>::max())};
    // As a constant, it tells later nodes their ranks.
    const ir::Type& type = node.type(node.input());
    return type.is_static() ? node.integers(op.select(type.sizes)) : node.add(op, {node.input()});
  }};
  table["Size"] = {[](NodeImport& node) {
    return node.add(ir::Reduce{ReduceOp::product}, {node.shape_of(node.input())});
  }};
}

}  // namespace headrace::onnx
