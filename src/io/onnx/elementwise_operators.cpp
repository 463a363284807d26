#include <algorithm>

#include "base/fail.hpp"
#include "graph/ops/composite.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

using enum ScalarOp;

ValueId fold_inputs(NodeImport& node, ScalarOp op) {
  ValueId result = node.input();
  for (std::size_t index = 1; index < node.input_count(); ++index)
    result = node.apply(op, result, node.input(index));
  return result;
}

ValueId import_pow(NodeImport& node) {
  const DType base = node.dtype(node.input(0));
  const DType exponent = node.dtype(node.input(1));
  // A fractional exponent must survive an integer base, and a large one a half-precision base.
  DType wide = base;
  if (base != exponent && is_floating(base)) wide = std::max(base, DType::f32);
  if (is_integer(base) && is_floating(exponent)) wide = DType::f64;
  const ValueId x = node.cast(node.input(0), wide);
  return node.cast(node.apply(power, x, node.cast(node.input(1), wide)), base);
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
  const ValueId infinite = node.apply(is_inf, x);
  if (negative && positive) return infinite;
  if (!negative && !positive)
    return node.apply(logical_and, infinite, node.scalar(DType::boolean, 0));
  const ValueId zero = node.scalar_like(x, 0);
  return node.apply(logical_and, infinite,
                    negative ? node.apply(less, x, zero) : node.apply(less, zero, x));
}

ValueId import_cast(NodeImport& node, DType target) {
  // These only concern 8-bit floats.
  node.find("saturate");
  node.find("round_mode");
  return node.cast(node.input(), target);
}

ValueId import_dropout(NodeImport& node) {
  node.find("ratio");
  node.find("seed");
  const ValueId training = node.optional_input(2);
  if (training != absent && node.program().scalar(training) != 0.0) {
    node.origin().blame(Error(ErrorCode::unsupported, "training mode"));
  }
  if (node.has_output(1)) {
    const ValueId kept =
        node.scalar(node.opset() >= 10 ? DType::boolean : node.dtype(node.input()), 1);
    node.more_outputs = {node.add(ir::Expand{}, {kept, node.shape_of(node.input())})};
  }
  return node.input();
}

void add_direct_operators(OperatorTable& table) {
  const std::pair<std::string_view, ScalarOp> direct[] = {{"Abs", abs},
                                                          {"Add", add},
                                                          {"And", logical_and},
                                                          {"Ceil", ceil},
                                                          {"Cos", cos},
                                                          {"Div", divide},
                                                          {"Equal", equal},
                                                          {"Erf", erf},
                                                          {"Exp", exp},
                                                          {"Floor", floor},
                                                          {"IsNaN", is_nan},
                                                          {"Less", less},
                                                          {"LessOrEqual", less_equal},
                                                          {"Log", log},
                                                          {"Mul", multiply},
                                                          {"Neg", negate},
                                                          {"Not", logical_not},
                                                          {"Or", logical_or},
                                                          {"Reciprocal", reciprocal},
                                                          {"Relu", relu},
                                                          {"Round", round},
                                                          {"Sigmoid", sigmoid},
                                                          {"Sign", sign},
                                                          {"Sin", sin},
                                                          {"Sqrt", sqrt},
                                                          {"Sub", subtract},
                                                          {"Tanh", tanh},
                                                          {"Where", ScalarOp::select},
                                                          {"Xor", logical_xor}};
  for (const auto& [name, op] : direct) {
    table[name] = {[op = op](NodeImport& node) {
      if (std::cmp_not_equal(node.input_count(), operand_count(op))) {
        node.refuse(
            fmt::format("expected {} input(s), got {}", operand_count(op), node.input_count()));
      }
      return node.add(ir::Elementwise{op}, node.all_inputs());
    }};
  }
  table["Greater"] = {
      [](NodeImport& node) { return node.apply(less, node.input(1), node.input(0)); }};
  table["GreaterOrEqual"] = {
      [](NodeImport& node) { return node.apply(less_equal, node.input(1), node.input(0)); }};
  table["Mod"] = {[](NodeImport& node) {
    return node.apply(node.flag("fmod") ? remainder : modulo, node.input(0), node.input(1));
  }};
  table["Pow"] = {import_pow};
  table["IsInf"] = {import_is_inf};
  table["Max"] = {[](NodeImport& node) { return fold_inputs(node, max); }};
  table["Min"] = {[](NodeImport& node) { return fold_inputs(node, min); }};
  table["Sum"] = {[](NodeImport& node) { return fold_inputs(node, add); }};
  table["Mean"] = {[](NodeImport& node) {
    const ValueId count =
        node.scalar_like(floating_input(node), static_cast<double>(node.input_count()));
    return node.apply(divide, fold_inputs(node, add), count);
  }};
}

void add_activations(OperatorTable& table) {
  table["Clip"] = {import_clip};
  table["Gelu"] = {[](NodeImport& node) {
    const std::string_view kind = node.text("approximate", "none");
    if (kind != "none" && kind != "tanh")
      node.refuse(fmt::format("approximate is \"{}\", not none or tanh", kind));
    return node.apply(kind == "tanh" ? gelu_tanh : gelu, node.input());
  }};
  table["LeakyRelu"] = {[](NodeImport& node) {
    const ValueId x = floating_input(node);
    return ir::leaky_relu(node, x, node.scalar_like(x, node.real("alpha", 0.01F)));
  }};
  table["PRelu"] = {
      [](NodeImport& node) { return ir::leaky_relu(node, node.input(0), node.input(1)); }};
  table["HardSigmoid"] = {[](NodeImport& node) {
    return ir::hard_sigmoid(node, floating_input(node), node.real("alpha", 0.2F),
                            node.real("beta", 0.5));
  }};
  table["HardSwish"] = {[](NodeImport& node) {
    return node.apply(multiply, node.input(),
                      ir::hard_sigmoid(node, floating_input(node), 1.0 / 6, 0.5));
  }};
  table["Softplus"] = {[](NodeImport& node) { return ir::softplus(node, node.input()); }};
}

}  // namespace

void add_elementwise_operators(OperatorTable& table) {
  add_direct_operators(table);
  add_activations(table);
  table["Identity"] = {[](NodeImport& node) { return node.input(); }};
  table["Dropout"] = {import_dropout};
  table["CastLike"] = {
      [](NodeImport& node) { return import_cast(node, node.dtype(node.input(1))); }};
  table["Cast"] = {
      [](NodeImport& node) { return import_cast(node, *find_dtype(node.required("to").i)); },
      [](Attributes& node) {
        const Index target = node.integer("to", 1);
        return find_dtype(target) ? "" : "the element type " + type_name(target);
      }};
}

}  // namespace headrace::onnx
