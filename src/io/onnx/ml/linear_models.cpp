#include "io/onnx/ml/common.hpp"

namespace headrace::onnx {
namespace {

// [rows, outputs], in f32.
Value linear_scores(NodeImport& node, Index outputs) {
  const Value weights = real_matrix(node, "coefficients", DType::f32, outputs);
  Value sums = matmul(feature_rows(node[0], DType::f32), transpose(weights));
  const std::vector<double> intercepts = real_list(node, "intercepts");
  if (intercepts.empty()) return sums;
  if (std::ssize(intercepts) != outputs)
    reject("it has {} intercepts for {} outputs", intercepts.size(), outputs);
  return sums + numbers(sums, DType::f32, intercepts, {outputs});
}

Value import_linear_regressor(NodeImport& node) {
  return transformed(linear_scores(node, node.count("targets", 1)), post_transform_of(node));
}

Values import_linear_classifier(NodeImport& node) {
  node.ignore("multi_class");  // It tells how the model was trained.
  const Value labels = label_list(node, "classlabels_strings", "classlabels_ints");
  const PostTransform transform = post_transform_of(node);
  const Index intercepts = std::ssize(real_list(node, "intercepts"));
  const Index outputs = intercepts != 0 ? intercepts : length_of(labels);
  const Value scores = linear_scores(node, outputs);
  if (outputs == length_of(labels))
    return {look_up(labels, argmax(scores, 1)), transformed(scores, transform)};
  if (outputs != 1 || length_of(labels) != 2)
    reject("it has {} scores for {} labels", outputs, length_of(labels));
  return {look_up(labels, cast(greater(squeeze(scores, {1}), 0), DType::i32)),
          both_classes(scores, transform == PostTransform::none, transform)};
}

}  // namespace

void add_linear_models(OperatorTable& table) {
  table["ai.onnx.ml.LinearClassifier"] = Operator(import_linear_classifier);
  table["ai.onnx.ml.LinearRegressor"] = Operator(import_linear_regressor);
}

}  // namespace headrace::onnx
