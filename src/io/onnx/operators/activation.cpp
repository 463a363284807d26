// Activations that take several steps. Those of 16-bit floats are computed in f32.

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Operator activation(Value (*function)(NodeImport&, const Value& x)) {
  return Operator([function](NodeImport& node) {
    return as(function(node, widened(node[0])), node[0].dtype());
  });
}

Value swish(NodeImport& node, const Value& x) { return x * sigmoid(x * node.real("alpha", 1)); }

Value import_shrink(NodeImport& node) {
  const Value x = as(node[0], node[0].dtype() == DType::f32 ? DType::f32 : DType::f64);
  const double bias = node.real("bias", 0), edge = node.real("lambd", 0.5);
  return as(where(less(x, -edge), x + bias, where(greater(x, edge), x - bias, 0)), node[0].dtype());
}

/// (x)
struct Hardmax {
  Index axis = -1;
  bool flat = false;  // Whether it runs over all the axes from `axis` on together.

  static ir::Type infer(const ir::Operands& in) { return in[0]; }
  Value decompose(const Values& in) const {
    if (type_of(in[0]).element_count() == 0) return in[0];
    const Value x = flat ? flatten(in[0], axis) : in[0];
    const Index line = flat ? 1 : axis;
    const Value best = argmax(x, line, true);
    const auto filled = [&](const Value& like, double value) {
      return expand(scalar(x, x.dtype(), value), sizes_of(like));
    };
    return reshape(scatter_elements(filled(x, 0), best, filled(best, 1), line), sizes_of(in[0]));
  }
  HEADRACE_ATTRIBUTES(Hardmax, axis, flat);
};

Value import_hardmax(NodeImport& node) {
  const bool flat = node.opset() < 13;
  return composite(Hardmax{node.integer("axis", flat ? 1 : -1), flat}, {node[0]});
}

}  // namespace

void add_activation_operators(OperatorTable& table) {
  // In these three, an overflow in the choice that is not taken would make the gradient NaN.
  table["Elu"] = activation([](NodeImport& node, const Value& x) {
    return where(less(x, 0), expm1(minimum(x, 0)) * node.real("alpha", 1), x);
  });
  table["Selu"] = activation([](NodeImport& node, const Value& x) {
    const bool old = node.opset() < 6;
    const double alpha = node.real("alpha", old ? 1.6732F : 1.67326319F);
    return where(less(x, 0), expm1(minimum(x, 0)) * alpha, x) *
           node.real("gamma", old ? 1.0507F : 1.05070102F);
  });
  table["Celu"] = activation([](NodeImport& node, const Value& x) {
    const double alpha = node.real("alpha", 1);
    return where(less(x, 0), expm1(minimum(x, 0) / alpha) * alpha, x);
  });
  table["ThresholdedRelu"] = activation([](NodeImport& node, const Value& x) {
    return where(greater(x, node.real("alpha", 1)), x, 0);
  });
  table["Softsign"] = activation([](NodeImport&, const Value& x) { return x / (abs(x) + 1); });
  table["Mish"] = activation([](NodeImport&, const Value& x) { return x * tanh(softplus(x)); });
  table["Swish"] = activation(swish);
  table["SwiGLU"] = activation(
      [](NodeImport& node, const Value& x) { return swish(node, x) * widened(node[1]); });
  table["GeGLU"] = activation([](NodeImport& node, const Value& x) {
    return (node.choice("approximate", {"none", "tanh"}) == 0 ? gelu(x) : gelu_tanh(x)) *
           widened(node[1]);
  });
  table["Shrink"] = Operator(import_shrink);
  table["Hardmax"] = Operator(import_hardmax);
}

}  // namespace headrace::onnx
