#include <algorithm>

#include "io/onnx/node_import.hpp"
#include "io/onnx/operators/atan2.hpp"

namespace headrace::onnx {
namespace {

void require_inputs(const NodeImport& node, int count) {
  if (std::cmp_not_equal(node.input_count(), count))
    reject("expected {} input(s), got {}", count, node.input_count());
}

Value fold_inputs(NodeImport& node, ScalarOp op) {
  Value result = node[0];
  for (const Value& next : node.inputs_from(1)) result = elementwise(op, {result, next});
  return result;
}

/// (y, x): y, shaped to broadcast against the axes of x from `axis` on.
struct AlignAt {
  Index axis = 0;

  static bool is_ready(const ir::Operands& in) { return in.ranked(); }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[0].dtype); }
  Value decompose(const Values& in) const {
    const Index own = rank_of(in[0]);
    if (own == 0) return in[0];
    const Index after = rank_of(in[1]) - own - axis_of(in[1], axis);
    if (after < 0 && type_of(in[0]).element_count() != 1)
      reject("from that axis on, the first input has fewer axes than the second's {}", own);
    return after > 0 ? unsqueeze(in[0], count_from(own, own + after)) : in[0];
  }
  HEADRACE_ATTRIBUTES(AlignAt, axis);
};

// Before opset 7, an attribute says on which axis of the first input the second one starts.
Value second_input(NodeImport& node) {
  if (node.opset() >= 7) return node[1];
  const bool placed = node.find("axis") != nullptr;
  if (!node.flag("broadcast") || !placed) return node[1];
  return written_out(AlignAt{node.integer("axis", 0)}, {node[1], node[0]});
}

/// (slopes, x): before opset 7, a list of slopes has one for each channel.
struct AlignSlopes {
  static bool is_ready(const ir::Operands& in) { return in.ranked(); }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[0].dtype); }
  static Value decompose(const Values& in) {
    return rank_of(in[0]) == 1 && rank_of(in[1]) > 2 ? along(in[0], 1, in[1]) : in[0];
  }
  HEADRACE_ATTRIBUTES(AlignSlopes);
};

Value import_prelu(NodeImport& node) {
  return leaky_relu(node[0],
                    node.opset() < 7 ? written_out(AlignSlopes{}, {node[1], node[0]}) : node[1]);
}

Value import_where(NodeImport& node) {
  require_inputs(node, 3);
  const Value chosen = where(node[0], node[1], node[2]);
  detail::GraphState& graph = node.around().graph;
  const std::optional<Point> point = match_atan2(graph.program, graph.id(chosen));
  return point ? elementwise(ScalarOp::atan2, {graph.value(point->y), graph.value(point->x)})
               : chosen;
}

Value import_pow(NodeImport& node) {
  const DType base = node[0].dtype(), exponent = node[1].dtype();
  // A fractional exponent must survive an integer base, and a large one a half-precision base.
  DType wide = base;
  if (base != exponent && is_floating(base)) wide = wide_type(node[0]);
  if (is_integer(base) && is_floating(exponent)) wide = DType::f64;
  return as(pow(as(node[0], wide), as(second_input(node), wide)), base);
}

Value import_clip(NodeImport& node) {
  const auto bound = [&](std::string_view name, std::size_t index) {
    if (node.opset() >= 11) return node.maybe(index);
    const AttributeProto* attribute = node.find(name);
    return attribute != nullptr ? as(node.scalar(DType::f32, attribute->f), node[0].dtype())
                                : Value();
  };
  const Value low = bound("min", 1), high = bound("max", 2);
  const Value raised = low ? maximum(node[0], low) : node[0];
  return high ? minimum(raised, high) : raised;
}

// The operand of an operator whose attributes become constants of its type.
Value floating_input(NodeImport& node) {
  const DType dtype = node[0].dtype();
  if (!is_floating(dtype)) reject("expected a floating-point type, got {}", to_string(dtype));
  return node[0];
}

Value hard_sigmoid(const Value& x, double slope, double offset) {
  const Value line = x * scalar_like(x, slope) + scalar_like(x, offset);
  return clip(line, scalar_like(x, 0), scalar_like(x, 1));
}

Value import_is_inf(NodeImport& node) {
  const Value x = floating_input(node);
  const bool negative = node.flag("detect_negative", true);
  const bool positive = node.flag("detect_positive", true);
  if (negative && positive) return is_inf(x);
  if (!negative && !positive) return logical_and(is_inf(x), node.scalar(DType::boolean, 0));
  const Value zero = scalar_like(x, 0);
  return logical_and(is_inf(x), negative ? less(x, zero) : less(zero, x));
}

Value import_cast(NodeImport& node, DType target) {
  // These only concern 8-bit floats.
  node.ignore("saturate");
  node.ignore("round_mode");
  return cast(node[0], target);
}

// Before opset 6 the type is given by its name.
Index cast_target(Attributes& node) {
  const AttributeProto* to = node.find("to");
  return to != nullptr && !to->s.empty() ? data_type_named(to->s) : node.integer("to", 1);
}

void add_direct_operators(OperatorTable& table) {
  const std::pair<std::string_view, ScalarOp> direct[] = {{"Abs", ScalarOp::abs},
                                                          {"Add", ScalarOp::add},
                                                          {"And", ScalarOp::logical_and},
                                                          {"Tan", ScalarOp::tan},
                                                          {"Asin", ScalarOp::asin},
                                                          {"Acos", ScalarOp::acos},
                                                          {"Atan", ScalarOp::atan},
                                                          {"Sinh", ScalarOp::sinh},
                                                          {"Cosh", ScalarOp::cosh},
                                                          {"Asinh", ScalarOp::asinh},
                                                          {"Acosh", ScalarOp::acosh},
                                                          {"Atanh", ScalarOp::atanh},
                                                          {"Log1p", ScalarOp::log1p},
                                                          {"Expm1", ScalarOp::expm1},
                                                          {"BitwiseAnd", ScalarOp::bit_and},
                                                          {"BitwiseOr", ScalarOp::bit_or},
                                                          {"BitwiseXor", ScalarOp::bit_xor},
                                                          {"Ceil", ScalarOp::ceil},
                                                          {"Cos", ScalarOp::cos},
                                                          {"Div", ScalarOp::divide},
                                                          {"Equal", ScalarOp::equal},
                                                          {"Erf", ScalarOp::erf},
                                                          {"Exp", ScalarOp::exp},
                                                          {"Floor", ScalarOp::floor},
                                                          {"IsNaN", ScalarOp::is_nan},
                                                          {"Less", ScalarOp::less},
                                                          {"LessOrEqual", ScalarOp::less_equal},
                                                          {"Log", ScalarOp::log},
                                                          {"Mul", ScalarOp::multiply},
                                                          {"Neg", ScalarOp::negate},
                                                          {"Not", ScalarOp::logical_not},
                                                          {"Or", ScalarOp::logical_or},
                                                          {"Reciprocal", ScalarOp::reciprocal},
                                                          {"Relu", ScalarOp::relu},
                                                          {"Round", ScalarOp::round},
                                                          {"Sigmoid", ScalarOp::sigmoid},
                                                          {"Sign", ScalarOp::sign},
                                                          {"Sin", ScalarOp::sin},
                                                          {"Sqrt", ScalarOp::sqrt},
                                                          {"Sub", ScalarOp::subtract},
                                                          {"Tanh", ScalarOp::tanh},
                                                          {"Xor", ScalarOp::logical_xor}};
  for (const auto& [name, op] : direct) {
    table[name] = Operator([op = op](NodeImport& node) {
      require_inputs(node, operand_count(op));
      return operand_count(op) == 1 ? elementwise(op, {node[0]})
                                    : elementwise(op, {node[0], second_input(node)});
    });
  }
  table["Greater"] =
      Operator([](NodeImport& node) { return greater(node[0], second_input(node)); });
  table["GreaterOrEqual"] =
      Operator([](NodeImport& node) { return greater_equal(node[0], node[1]); });
  table["Mod"] = Operator([](NodeImport& node) {
    return elementwise(node.flag("fmod") ? ScalarOp::remainder : ScalarOp::modulo,
                       {node[0], node[1]});
  });
  table["Where"] = Operator(import_where);
  table["Pow"] = Operator(import_pow);
  table["IsInf"] = Operator(import_is_inf);
  table["Max"] = Operator([](NodeImport& node) { return fold_inputs(node, ScalarOp::max); });
  table["Min"] = Operator([](NodeImport& node) { return fold_inputs(node, ScalarOp::min); });
  table["Sum"] = Operator([](NodeImport& node) { return fold_inputs(node, ScalarOp::add); });
  table["Mean"] = Operator([](NodeImport& node) {
    const Value count = scalar_like(floating_input(node), static_cast<double>(node.input_count()));
    return fold_inputs(node, ScalarOp::add) / count;
  });
}

void add_activations(OperatorTable& table) {
  table["Clip"] = Operator(import_clip);
  table["Gelu"] = Operator([](NodeImport& node) {
    const std::string_view kind = node.text("approximate", "none");
    if (kind != "none" && kind != "tanh") reject("approximate is \"{}\", not none or tanh", kind);
    return kind == "tanh" ? gelu_tanh(node[0]) : gelu(node[0]);
  });
  table["LeakyRelu"] = Operator([](NodeImport& node) {
    return leaky_relu(node[0], scalar_like(floating_input(node), node.real("alpha", 0.01F)));
  });
  table["PRelu"] = Operator(import_prelu);
  table["HardSigmoid"] = Operator([](NodeImport& node) {
    return hard_sigmoid(floating_input(node), node.real("alpha", 0.2F), node.real("beta", 0.5));
  });
  table["HardSwish"] = Operator(
      [](NodeImport& node) { return node[0] * hard_sigmoid(floating_input(node), 1.0 / 6, 0.5); });
  table["Softplus"] = Operator([](NodeImport& node) { return softplus(node[0]); });
}

}  // namespace

void add_elementwise_operators(OperatorTable& table) {
  add_direct_operators(table);
  add_activations(table);
  table["Identity"] = Operator([](NodeImport& node) { return node[0]; });
  table["BitwiseNot"] = Operator([](NodeImport& node) { return bitwise_not(node[0]); });
  table["BitShift"] = Operator([](NodeImport& node) {
    node.required("direction");
    return (node.choice("direction", {"LEFT", "RIGHT"}) == 0 ? shift_left : shift_right)(node[0],
                                                                                         node[1]);
  });
  table["BitCast"] = Operator([](NodeImport& node) {
    node.required("to");
    const DType target = node.element_type("to", {});
    // A bool must be 0 or 1.
    return as(compose::node(ir::BitCast{target == DType::boolean ? DType::u8 : target}, {node[0]}),
              target);
  });
  table["CastLike"] = Operator([](NodeImport& node) { return import_cast(node, node[1].dtype()); });
  table["Cast"] = Operator([](NodeImport& node) {
    node.required("to");
    return import_cast(node, *find_dtype(cast_target(node)));
  });
  table["Cast"].unsupported = [](Attributes& node) {
    const Index target = cast_target(node);
    return find_dtype(target) ? "" : "the element type " + type_name(target);
  };
}

}  // namespace headrace::onnx
