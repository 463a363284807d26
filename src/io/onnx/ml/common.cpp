#include "io/onnx/ml/common.hpp"

#include <numbers>

#include "io/onnx/containers/strings.hpp"

namespace headrace::onnx {
namespace {

/// (x)
struct FeatureRows {
  static bool is_ready(const ir::Operands& in) { return in.ranked(); }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[0].dtype, 2); }
  static Value decompose(const Values& in) {
    return rank_of(in[0]) < 2 ? reshape(in[0], {1, -1}) : with_rank(in[0], 2, "the features");
  }
  HEADRACE_ATTRIBUTES(FeatureRows);
};

// Winitzki's approximation of the inverse of erf, which ONNX's reference and ONNX Runtime use too.
Value probit(const Value& probability) {
  constexpr double a = 0.147;
  const Value x = probability * 2 - 1, logarithm = log((1 - x) * (1 + x));
  const Value middle = logarithm / 2 + 2 / (std::numbers::pi * a);
  return sign(x) * sqrt(sqrt(middle * middle - logarithm / a) - middle) * std::numbers::sqrt2;
}

}  // namespace

std::vector<double> real_list(NodeImport& node, const std::string& name) {
  const AttributeProto* const plain = node.find(name);
  for (const AttributeProto* each : {node.find(name + "_as_tensor"), plain}) {
    if (each != nullptr && each->tensor) return numbers_of(node.tensor(*each->tensor));
  }
  if (plain == nullptr) return {};
  return {plain->floats.begin(), plain->floats.end()};
}

Value real_matrix(NodeImport& node, const std::string& name, DType dtype, Index rows) {
  const std::vector<double> all = real_list(node, name);
  if (rows < 1 || all.empty() || std::ssize(all) % rows != 0)
    reject("{} has {} numbers, which do not make {} rows", name, all.size(), rows);
  return numbers(node[0], dtype, all, {rows, std::ssize(all) / rows});
}

Value label_list(NodeImport& node, std::string_view strings, std::string_view integers) {
  const AttributeProto* const texts = node.find(strings);
  const Indices whole = node.list(integers);
  if (texts != nullptr && !texts->strings.empty())
    return string_constant(node, texts->strings, {texts->strings.size()});
  if (whole.empty()) reject("it has neither {} nor {}", strings, integers);
  return compose::integers(node[0], whole);
}

Value look_up(const Value& list, const Value& places) {
  return with_strings_of(list, gather(without_strings(list), places));
}

Value feature_rows(const Value& x, DType dtype) {
  return written_out(FeatureRows{}, {as(x, dtype)});
}

PostTransform post_transform_of(NodeImport& node) {
  return node.choice<PostTransform>("post_transform",
                                    {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Value transformed(const Value& scores, PostTransform transform) {
  switch (transform) {
    case PostTransform::softmax:
      return softmax(scores);
    case PostTransform::logistic:
      return sigmoid(scores);
    case PostTransform::softmax_zero: {
      // A score of 0 stands for a class that cannot be.
      const Value is_zero = less_equal(abs(scores), 1e-7);
      return where(is_zero, 0, softmax(where(is_zero, -HUGE_VAL, scores)));
    }
    case PostTransform::probit:
      return probit(scores);
    case PostTransform::none:
      break;
  }
  return scores;
}

Value both_classes(const Value& second, bool is_probability, PostTransform transform) {
  const auto pair = [&](double a, double b) {
    return numbers(second, second.dtype(), {a, b}, {2});
  };
  const Value signed_scores = second * pair(-1, 1);
  return transformed(is_probability ? signed_scores + pair(1, 0) : signed_scores, transform);
}

}  // namespace headrace::onnx
