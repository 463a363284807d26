// Operators that ONNX had on trial in its first opsets, and dropped in opset 10. Models that were
// converted from Caffe and Core ML use them.

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Value import_image_scaler(NodeImport& node) {
  Value y = widened(node[0]) * node.real("scale", 1);
  if (const AttributeProto* bias = node.find("bias")) {
    const Value list = numbers(y, y.dtype(), {bias->floats.begin(), bias->floats.end()},
                               {std::ssize(bias->floats)});
    y = y + per_channel(list, y);
  }
  return as(y, node[0].dtype());
}

/// (images). `border` is left, top, right and bottom. `size`, a height and a width, overrides the
/// last two.
struct Crop {
  Indices border, size;

  Value decompose(const Values& in) const {
    const Indices image = sizes_of(in[0], 4, "input");
    const Index below = size.empty() ? border[3] : image[2] - border[1] - size[0];
    const Index right = size.empty() ? border[2] : image[3] - border[0] - size[1];
    if (below < 0 || right < 0) reject("the region does not fit {}", ir::describe_sizes(image));
    return pad(in[0], {0, 0, -border[1], -border[0]}, {0, 0, -below, -right});
  }
  HEADRACE_ATTRIBUTES(Crop, border, size);
};

Value import_crop(NodeImport& node) {
  const Indices border = node.list("border"), size = node.list("scale");
  Shape(joined({border, size})).element_count();  // Refuses a size that is negative or huge.
  if (border.size() != 4 || (!size.empty() && size.size() != 2))
    reject("border must have 4 entries, and scale none or 2");
  return composite(Crop{border, size}, {node[0]});
}

// `formula(x, alpha, beta)`
Operator with_two_factors(Value (*formula)(const Value&, double, double), double usual_beta) {
  return Operator([=](NodeImport& node) {
    return as(formula(widened(node[0]), node.real("alpha", 1), node.real("beta", usual_beta)),
              node[0].dtype());
  });
}

}  // namespace

void add_experimental_operators(OperatorTable& table) {
  table["ImageScaler"] = Operator(import_image_scaler);
  table["Crop"] = Operator(import_crop);
  table["Scale"] = Operator([](NodeImport& node) { return node[0] * node.real("scale", 1); });
  table["Affine"] =
      with_two_factors([](const Value& x, double a, double b) { return x * a + b; }, 0);
  table["ScaledTanh"] =
      with_two_factors([](const Value& x, double a, double b) { return tanh(x * b) * a; }, 1);
  table["ParametricSoftplus"] =
      with_two_factors([](const Value& x, double a, double b) { return softplus(x * b) * a; }, 1);
  table["DynamicSlice"] =
      Operator([](NodeImport& node) { return compose::node(ir::Slice{}, node.inputs(3, 4)); });
}

}  // namespace headrace::onnx
