// The operators of ai.onnx.ml that prepare numeric features.

#include <cmath>

#include "io/onnx/ml/common.hpp"

namespace headrace::onnx {
namespace {

// One number for all features, or one for each.
Value per_feature(NodeImport& node, const std::string& name, DType dtype, double fallback) {
  std::vector<double> list = real_list(node, name);
  if (list.empty()) list = {fallback};
  return numbers(node[0], dtype, list, list.size() == 1 ? Indices() : Indices{std::ssize(list)});
}

Value import_scaler(NodeImport& node) {
  const DType dtype = node[0].dtype() == DType::f64 ? DType::f64 : DType::f32;
  const Value centred = as(node[0], dtype) - per_feature(node, "offset", dtype, 0);
  return as(centred * per_feature(node, "scale", dtype, 1), DType::f32);
}

Value import_normalizer(NodeImport& node) {
  const Value x = as(node[0], DType::f32);
  const int kind = node.choice("norm", {"MAX", "L1", "L2"});
  const Value norm = kind == 0   ? max(x, {-1}, true)
                     : kind == 1 ? sum(abs(x), {-1}, true)
                                 : sqrt(sum(x * x, {-1}, true));
  return x / where(equal(norm, 0), 1, norm);
}

Value import_binarizer(NodeImport& node) {
  const DType dtype = node[0].dtype();
  const Value x = is_floating(dtype) ? node[0] : as(node[0], DType::f64);
  return cast(greater(x, node.real("threshold", 0)), dtype);
}

Value import_imputer(NodeImport& node) {
  const Value x = node[0];
  const double real_gap = node.real("replaced_value_float", 0);
  const Index whole_gap = node.integer("replaced_value_int64", 0);
  const Indices whole = node.list("imputed_value_int64s");
  const bool has_reals = !real_list(node, "imputed_value_floats").empty();
  if (is_floating(x.dtype()) ? !has_reals : whole.empty())
    reject("it has no imputed values for {}", to_string(x.dtype()));
  if (!is_floating(x.dtype()))
    return where(equal(as(x, DType::i64), whole_gap), as(integers(x, whole), x.dtype()), x);
  return where(std::isnan(real_gap) ? is_nan(x) : equal(x, real_gap),
               per_feature(node, "imputed_value_floats", x.dtype(), 0), x);
}

/// (x): a list becomes one row.
struct AtLeastMatrix {
  static bool is_ready(const ir::Operands& in) { return in.ranked(); }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[0].dtype); }
  static Value decompose(const Values& in) {
    return rank_of(in[0]) == 1 ? unsqueeze(in[0], {0}) : in[0];
  }
  HEADRACE_ATTRIBUTES(AtLeastMatrix);
};

Value import_feature_extractor(NodeImport& node) {
  return gather(written_out(AtLeastMatrix{}, {node[0]}), reshape(node[1], {-1}), -1);
}

// Each input is cut, or padded with zeros, to its width.
Value import_feature_vectorizer(NodeImport& node) {
  const Indices widths = node.list("inputdimensions");
  if (widths.size() != node.input_count() || widths.empty() || std::ranges::min(widths) < 0)
    reject("inputdimensions is {} for {} inputs", ir::describe_values(widths), node.input_count());
  Values parts;
  for (const Index width : widths) {
    const Value x = flatten(written_out(AtLeastMatrix{}, {as(node[parts.size()], DType::f32)}));
    const Value amounts =
        concat({integers(x, {0, 0, 0}), integers(x, {width}) - size_along(x, 1)}, 0);
    parts.push_back(
        sizes_of(x)[1] == width ? x : compose::node(ir::Pad{}, {x, scalar_like(x, 0), amounts}));
  }
  return concat(parts, 1);
}

}  // namespace

void add_feature_operators(OperatorTable& table) {
  table["ai.onnx.ml.ArrayFeatureExtractor"] = Operator(import_feature_extractor);
  table["ai.onnx.ml.Binarizer"] = Operator(import_binarizer);
  table["ai.onnx.ml.FeatureVectorizer"] = Operator(import_feature_vectorizer);
  table["ai.onnx.ml.Imputer"] = Operator(import_imputer);
  table["ai.onnx.ml.Normalizer"] = Operator(import_normalizer);
  table["ai.onnx.ml.Scaler"] = Operator(import_scaler);
}

}  // namespace headrace::onnx
