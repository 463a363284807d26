#include "graph/composites/resize.hpp"

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Value import_upsample(NodeImport& node) {
  const Resize rule{node.choice("mode", {"nearest", "linear", "bilinear"}) == 0
                        ? Interpolation::nearest
                        : Interpolation::linear};
  if (node.opset() >= 9) return composite(rule, {node[0], {}, node[1], {}});
  // Exporters wrote the list of opset 7 into earlier models too.
  const std::vector<float> scales = node.opset() < 7 && node.find("scales") == nullptr
                                        ? std::vector<float>{1, 1, node.required("height_scale").f,
                                                             node.required("width_scale").f}
                                        : node.required("scales").floats;
  return composite(
      rule, {node[0],
             {},
             numbers(node[0], DType::f32, {scales.begin(), scales.end()}, {std::ssize(scales)}),
             {}});
}

Value import_resize(NodeImport& node) {
  if (node.opset() < 11) return import_upsample(node);
  const Resize rule{
      node.choice<Interpolation>("mode", {"nearest", "linear", "cubic"}),
      node.choice<Resize::Mapping>(
          "coordinate_transformation_mode",
          {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
           "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      node.choice<Resize::Rounding>("nearest_mode",
                                    {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      node.choice<Resize::Aspect>("keep_aspect_ratio_policy",
                                  {"stretch", "not_larger", "not_smaller"}),
      node.real("cubic_coeff_a", -0.75),
      node.real("extrapolation_value", 0),
      node.flag("antialias"),
      node.flag("exclude_outside"),
      node.list("axes")};
  const bool crops = rule.mapping == Resize::Mapping::tf_crop_and_resize;
  return composite(rule, {node[0], crops ? node.maybe(1) : Value(), node.maybe(2), node.maybe(3)});
}

}  // namespace

void add_resize_operators(OperatorTable& table) {
  table["Resize"] = Operator(import_resize);
  table["Upsample"] = Operator(import_upsample);
}

}  // namespace headrace::onnx
