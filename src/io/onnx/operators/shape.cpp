#include <limits>

#include "io/onnx/encoded_values.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Value import_constant(NodeImport& node) {
  if (const auto* one = node.find("value_float")) return node.scalar(DType::f32, one->f);
  if (const auto* one = node.find("value_int")) return node.constant<Index>({&one->i, 1}, {});
  if (const auto* many = node.find("value_ints"))
    return node.constant<Index>(many->ints, {std::ssize(many->ints)});
  if (const auto* many = node.find("value_floats"))
    return node.constant<float>(many->floats, {std::ssize(many->floats)});
  const AttributeProto& value = node.required("value");
  if (!value.tensor) reject("its value is not a tensor");
  if (!find_encoding(value.tensor->data_type)) return node.tensor(*value.tensor);
  Value numbers = read_encoded(*value.tensor, node.around().tensors, node.around().graph);
  node.around().tensors.finish_reads();
  return numbers;
}

std::string unsupported_value(Attributes& node) {
  if (node.find("sparse_value") != nullptr) return "a sparse value";
  if (node.find("value_string") != nullptr || node.find("value_strings") != nullptr)
    return "the element type string";
  const AttributeProto* value = node.find("value");
  if (value == nullptr || !value->tensor || find_dtype(value->tensor->data_type)) return {};
  if (node.proto().op_type == "Constant" && find_encoding(value->tensor->data_type)) return {};
  return "the element type " + type_name(value->tensor->data_type);
}

Value import_constant_of_shape(NodeImport& node) {
  const AttributeProto* value = node.find("value");
  return expand(value != nullptr && value->tensor ? reshape(node.tensor(*value->tensor), Shape())
                                                  : node.scalar(DType::f32, 0),
                node[0]);
}

Value entry(const Value& list, Index index) { return slice(list, 0, index, index + 1); }

Values import_split(NodeImport& node) {
  Value x = node[0];
  const Index count = node.integer("num_outputs", static_cast<Index>(node.output_count()));
  Value lengths = node.list_input("split", 13, 1);
  // Opset 1 also takes them as an input, of the data's type.
  if (node.opset() == 1 && node.maybe(1)) lengths = as(node[1], DType::i64);
  if (count < 1 || std::cmp_not_equal(count, node.output_count()) ||
      (lengths && ir::differ(type_of(lengths).element_count(), count))) {
    reject("the number of parts is not that of its {} outputs", node.output_count());
  }
  const Index split_axis = node.integer("axis", 0);
  const Value axis = integers(x, {split_axis});
  // Without lengths the parts are equal, except that from opset 18 the last may be shorter.
  const Value equal_length = (gather(shape_of(x), axis) + (count - 1)) / count;
  if (lengths || node.opset() < 18)
    x = compose::node(ir::CheckParts{split_axis},
                      {x, lengths ? sum(lengths) : equal_length * count});
  Values parts;
  Value start = integers(x, {0});
  for (Index part = 0; part < count; ++part) {
    const Value end = start + (lengths ? entry(lengths, part) : equal_length);
    parts.push_back(compose::node(ir::Slice{}, {x, start, end, axis}));
    start = end;
  }
  return parts;
}

/// (x, repeats, optional axis that the one repeat is for). Each axis gets a new one in front of it,
/// to broadcast along, and then the two are merged.
struct Tile {
  static bool is_ready(const ir::Operands& in) { return in[0].ranked; }
  static Value decompose(const Values& in) {
    const Value& x = in[0];
    const Index rank = rank_of(x);
    const Value repeats =
        in[2] ? scatter_elements(integers(x, Indices(rank, 1)), in[2], in[1]) : in[1];
    if (rank == 0) return x;
    Indices new_axes;
    Values spread;
    for (Index axis = 0; axis < rank; ++axis) {
      new_axes.push_back(2 * axis);
      spread.insert(spread.end(), {entry(repeats, axis), integers(x, {1})});
    }
    return reshape(expand(unsqueeze(x, new_axes), concat(spread, 0)), shape_of(x) * repeats);
  }
  HEADRACE_ATTRIBUTES(Tile);
};

// Before opset 6 it repeats along one axis, and both numbers may be of any type.
Value import_tile(NodeImport& node) {
  if (node.opset() >= 6) return composite(Tile{}, {node[0], node[1], {}});
  const auto number = [&](std::size_t index) { return reshape(as(node[index], DType::i64), {1}); };
  return composite(Tile{}, {node[0], number(1), number(2)});
}

void add_rearrangements(OperatorTable& table) {
  table["Reshape"] = Operator([](NodeImport& node) {
    return compose::node(ir::Reshape{.zero_copies = !node.flag("allowzero")},
                         {node[0], node.list_input("shape", 5, 1)});
  });
  table["Flatten"] =
      Operator([](NodeImport& node) { return flatten(node[0], node.integer("axis", 1)); });
  table["Squeeze"] = Operator([](NodeImport& node) {
    return compose::node(ir::Squeeze{}, {node[0], node.list_input("axes", 13, 1)});
  });
  table["Unsqueeze"] = Operator([](NodeImport& node) {
    return compose::node(ir::Unsqueeze{}, {node[0], node.list_input("axes", 13, 1)});
  });
  table["Transpose"] =
      Operator([](NodeImport& node) { return transpose(node[0], node.list("perm")); });
  table["Expand"] = Operator([](NodeImport& node) { return expand(node[0], node[1]); });
  table["Concat"] = Operator([](NodeImport& node) {
    const Index axis = node.opset() < 4 ? node.integer("axis", 1) : node.required("axis").i;
    const std::size_t count = std::max<std::size_t>(node.input_count(), 1);
    return compose::node(ir::Concat{.axis = axis, .skips_empty = true}, node.inputs(count, count));
  });
  table["Slice"] = Operator([](NodeImport& node) {
    return compose::node(ir::Slice{},
                         {node[0], node.list_input("starts", 10, 1), node.list_input("ends", 10, 2),
                          node.list_input("axes", 10, 3), node.maybe(4)});
  });
  table["Split"] = Operator(import_split);
  table["Tile"] = Operator(import_tile);
}

Operator scatter(bool along_axis) {
  return Operator([along_axis](NodeImport& node) {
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
  table["Gather"] =
      Operator([](NodeImport& node) { return gather(node[0], node[1], node.integer("axis", 0)); });
  table["GatherElements"] = Operator(
      [](NodeImport& node) { return gather_elements(node[0], node[1], node.integer("axis", 0)); });
  table["GatherND"] = Operator(
      [](NodeImport& node) { return gather_nd(node[0], node[1], node.integer("batch_dims", 0)); });
  table["Scatter"] = table["ScatterElements"] = scatter(true);
  table["ScatterND"] = scatter(false);
  table["NonZero"] = Operator([](NodeImport& node) { return non_zero(node[0]); });
}

}  // namespace

void add_shape_operators(OperatorTable& table) {
  add_rearrangements(table);
  add_lookups(table);
  table["Constant"] = Operator(import_constant);
  table["ConstantOfShape"] = Operator(import_constant_of_shape);
  table["Constant"].unsupported = table["ConstantOfShape"].unsupported = unsupported_value;
  table["Range"] = Operator([](NodeImport& node) {
    node.ignore("stash_type");  // Half-precision ranges are always computed wide.
    return compose::node(ir::Range{}, node.inputs(3, 3));
  });
  table["Shape"] = Operator([](NodeImport& node) {
    const ir::ShapeOf op{node.integer("start", 0),
                         node.integer("end", std::numeric_limits<Index>::max())};
    // As a constant, it tells later nodes their ranks.
    const ir::Type type = type_of(node[0]);
    if (!type.is_static()) return compose::node(op, {node[0]});
    const std::span<const Index> sizes = op.select(type.sizes);
    return node.constant(sizes, {std::ssize(sizes)});
  });
  table["Size"] = Operator([](NodeImport& node) { return product(shape_of(node[0])); });
}

}  // namespace headrace::onnx
