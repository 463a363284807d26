#include <algorithm>

#include "base/fail.hpp"
#include "graph/ops/composite.hpp"
#include "io/onnx/node_import.hpp"
#include "io/onnx/operators/atan2.hpp"

namespace headrace::onnx {
namespace {

ValueId fold_inputs(NodeImport& node, ScalarOp op) {
  ValueId result = node.input();
  for (std::size_t index = 1; index < node.input_count(); ++index)
    result = node.apply(op, result, node.input(index));
  return result;
}

// Before opset 7, an attribute says on which axis of the first input the second one starts.
ValueId second_input(NodeImport& node) {
  if (node.opset() >= 7) return node.input(1);
  const bool placed = node.find("axis") != nullptr;
  if (!node.flag("broadcast") || !placed) return node.input(1);
  const Index rank = rank_of(node[0]), own = rank_of(node[1]);
  if (own == 0) return node.input(1);
  const Index after = rank - own - ir::normalize_axis(node.integer("axis", 0), rank);
  if (after < 0 && type_of(node[1]).element_count() != 1)
    reject("from that axis on, the first input has fewer axes than the second's {}", own);
  return after > 0 ? node.id(unsqueeze(node[1], count_from(own, own + after))) : node.input(1);
}

// Before opset 7, a list of slopes has one for each channel.
ValueId import_prelu(NodeImport& node) {
  const bool by_channel = node.opset() < 7 && rank_of(node[1]) == 1 && rank_of(node[0]) > 2;
  return ir::leaky_relu(node, node.input(0),
                        by_channel ? node.id(along(node[1], 1, rank_of(node[0]))) : node.input(1));
}

ValueId import_where(NodeImport& node) {
  if (node.input_count() != 3)
    node.refuse(fmt::format("expected 3 input(s), got {}", node.input_count()));
  const ValueId chosen = node.select(node.input(0), node.input(1), node.input(2));
  const std::optional<Point> point = match_atan2(node.program(), chosen);
  return point ? node.apply(ScalarOp::atan2, point->y, point->x) : chosen;
}

ValueId import_pow(NodeImport& node) {
  const DType base = node.dtype(node.input(0));
  const DType exponent = node.dtype(node.input(1));
  // A fractional exponent must survive an integer base, and a large one a half-precision base.
  DType wide = base;
  if (base != exponent && is_floating(base)) wide = std::max(base, DType::f32);
  if (is_integer(base) && is_floating(exponent)) wide = DType::f64;
  const ValueId x = node.cast(node.input(0), wide);
  return node.cast(node.apply(ScalarOp::power, x, node.cast(second_input(node), wide)), base);
}

ValueId import_clip(NodeImport& node) {
  const auto bound = [&](std::string_view name, std::size_t index) {
    if (node.opset() >= 11) return node.optional_input(index);
    const AttributeProto* attribute = node.find(name);
    if (attribute == nullptr) return absent;
    return node.cast(node.scalar(DType::f32, attribute->f), node.dtype(node.input()));
  };
  const ValueId low = bound("min", 1);
  return ir::clip(node, node.input(), low, bound("max", 2));
}

// The operand of an operator whose attributes become constants of its type.
ValueId floating_input(NodeImport& node) {
  const DType dtype = node.dtype(node.input());
  if (!is_floating(dtype))
    node.refuse(fmt::format("expected a floating-point type, got {}", to_string(dtype)));
  return node.input();
}

ValueId import_is_inf(NodeImport& node) {
  const ValueId x = floating_input(node);
  const bool negative = node.flag("detect_negative", true);
  const bool positive = node.flag("detect_positive", true);
  const ValueId infinite = node.apply(ScalarOp::is_inf, x);
  if (negative && positive) return infinite;
  if (!negative && !positive)
    return node.apply(ScalarOp::logical_and, infinite, node.scalar(DType::boolean, 0));
  const ValueId zero = node.scalar_like(x, 0);
  return node.apply(
      ScalarOp::logical_and, infinite,
      negative ? node.apply(ScalarOp::less, x, zero) : node.apply(ScalarOp::less, zero, x));
}

ValueId import_cast(NodeImport& node, DType target) {
  // These only concern 8-bit floats.
  node.find("saturate");
  node.find("round_mode");
  return node.add(ir::Elementwise{ScalarOp::cast, target}, {node.input()});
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
    table[name] = {[op = op](NodeImport& node) {
      if (std::cmp_not_equal(node.input_count(), operand_count(op))) {
        node.refuse(
            fmt::format("expected {} input(s), got {}", operand_count(op), node.input_count()));
      }
      return operand_count(op) == 1 ? node.apply(op, node.input())
                                    : node.apply(op, node.input(), second_input(node));
    }};
  }
  table["Greater"] = {[](NodeImport& node) {
    return node.apply(ScalarOp::less, second_input(node), node.input(0));
  }};
  table["GreaterOrEqual"] = {[](NodeImport& node) {
    return node.apply(ScalarOp::less_equal, node.input(1), node.input(0));
  }};
  table["Mod"] = {[](NodeImport& node) {
    return node.apply(node.flag("fmod") ? ScalarOp::remainder : ScalarOp::modulo, node.input(0),
                      node.input(1));
  }};
  table["Where"] = {import_where};
  table["Pow"] = {import_pow};
  table["IsInf"] = {import_is_inf};
  table["Max"] = {[](NodeImport& node) { return fold_inputs(node, ScalarOp::max); }};
  table["Min"] = {[](NodeImport& node) { return fold_inputs(node, ScalarOp::min); }};
  table["Sum"] = {[](NodeImport& node) { return fold_inputs(node, ScalarOp::add); }};
  table["Mean"] = {[](NodeImport& node) {
    const ValueId count =
        node.scalar_like(floating_input(node), static_cast<double>(node.input_count()));
    return node.apply(ScalarOp::divide, fold_inputs(node, ScalarOp::add), count);
  }};
}

void add_activations(OperatorTable& table) {
  table["Clip"] = {import_clip};
  table["Gelu"] = {[](NodeImport& node) {
    const std::string_view kind = node.text("approximate", "none");
    if (kind != "none" && kind != "tanh")
      node.refuse(fmt::format("approximate is \"{}\", not none or tanh", kind));
    return node.apply(kind == "tanh" ? ScalarOp::gelu_tanh : ScalarOp::gelu, node.input());
  }};
  table["LeakyRelu"] = {[](NodeImport& node) {
    const ValueId x = floating_input(node);
    return ir::leaky_relu(node, x, node.scalar_like(x, node.real("alpha", 0.01F)));
  }};
  table["PRelu"] = {import_prelu};
  table["HardSigmoid"] = {[](NodeImport& node) {
    return ir::hard_sigmoid(node, floating_input(node), node.real("alpha", 0.2F),
                            node.real("beta", 0.5));
  }};
  table["HardSwish"] = {[](NodeImport& node) {
    return node.apply(ScalarOp::multiply, node.input(),
                      ir::hard_sigmoid(node, floating_input(node), 1.0 / 6, 0.5));
  }};
  table["Softplus"] = {[](NodeImport& node) { return ir::softplus(node, node.input()); }};
}

}  // namespace

void add_elementwise_operators(OperatorTable& table) {
  add_direct_operators(table);
  add_activations(table);
  table["Identity"] = {[](NodeImport& node) { return node.input(); }};
  table["BitwiseNot"] = on_values([](NodeImport& node) { return bitwise_not(node[0]); });
  table["BitShift"] = on_values([](NodeImport& node) {
    node.required("direction");
    return (node.choice("direction", {"LEFT", "RIGHT"}) == 0 ? shift_left : shift_right)(node[0],
                                                                                         node[1]);
  });
  table["BitCast"] = {[](NodeImport& node) {
    node.required("to");
    const DType target = node.element_type("to", {});
    // A bool must be 0 or 1.
    return node.cast(
        node.add(ir::BitCast{target == DType::boolean ? DType::u8 : target}, {node.input()}),
        target);
  }};
  table["CastLike"] = {
      [](NodeImport& node) { return import_cast(node, node.dtype(node.input(1))); }};
  table["Cast"] = {[](NodeImport& node) {
                     node.required("to");
                     return import_cast(node, *find_dtype(cast_target(node)));
                   },
                   [](Attributes& node) {
                     const Index target = cast_target(node);
                     return find_dtype(target) ? "" : "the element type " + type_name(target);
                   }};
}

}  // namespace headrace::onnx
