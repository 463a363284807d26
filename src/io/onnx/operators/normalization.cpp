#include <algorithm>

#include "base/fail.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Value import_softmax(NodeImport& node, bool log) {
  const Value x = node[0];
  if (node.opset() >= 13) return compose::node(ir::Softmax{node.integer("axis", -1), log}, {x});
  // It used to run over all the axes from `axis` on together.
  const Index axis = node.integer("axis", 1);
  if (axis == -1 || (type_of(x).ranked && axis == rank_of(x) - 1))
    return compose::node(ir::Softmax{-1, log}, {x});
  return reshape(compose::node(ir::Softmax{-1, log}, {flatten(x, axis)}), shape_of(x));
}

Value mean_over(const Value& x, const Value& axes, bool keep_axes) {
  return node(ir::Reduce{ReduceOp::mean, keep_axes}, {x, axes});
}

Values import_layer_norm(NodeImport& node) {
  const Value x = node[0];
  const Index axis = node.integer("axis", -1);
  const double epsilon = node.real("epsilon", 1e-5F);
  const DType stash = find_dtype(node.integer("stash_type", 1)).value_or(DType::f32);
  if (!is_floating(stash)) reject("stash_type is not a floating-point type");
  const Value y = layer_norm(x, node[1], node.maybe(2), {axis, epsilon});
  if (!node.has_output(1) && !node.has_output(2)) return {y};

  const Value axes = normalized_axes(x, axis), wide = as(x, stash);
  const Value average = mean_over(wide, axes, true), centred = wide - average;
  const Value variance = mean_over(centred * centred, axes, true);
  return {y, average, reciprocal(sqrt(variance + node.scalar(stash, epsilon)))};
}

Value import_instance_norm(NodeImport& node) {
  const Value x = node[0], scale = per_channel(node[1], x);
  return layer_norm(x, scale, per_channel(node[2], x), {2, node.real("epsilon", 1e-5F)});
}

/// (x, scale, bias, mean, variance): a batch norm with `spatial=0`, which has these four for each
/// element of an image. Files often have one value for each channel all the same.
struct ElementBatchNorm {
  double epsilon = 0;

  static bool is_ready(const ir::Operands& in) { return in[3].ranked; }
  Value decompose(const Values& in) const {
    if (rank_of(in[3]) == 1) return batch_norm(in[0], in[1], in[2], in[3], in[4], epsilon);
    const Value y = (widened(in[0]) - widened(in[3])) / sqrt(widened(in[4]) + epsilon);
    return as(y * widened(in[1]) + widened(in[2]), in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(ElementBatchNorm, epsilon);
};

Values import_batch_norm(NodeImport& node) {
  const double epsilon = node.real("epsilon", 1e-5F), momentum = node.real("momentum", 0.9F);
  if (node.opset() < 7) node.ignore("is_test");  // Its outputs say whether it trains.
  const bool spatial = node.flag("spatial", true);
  if (!node.flag("training_mode") && (node.opset() >= 14 || !node.has_output(1))) {
    return {spatial ? batch_norm(node[0], node[1], node[2], node[3], node[4], epsilon)
                    : composite(ElementBatchNorm{epsilon}, node.inputs(5, 5))};
  }
  const Value x = widened(node[0]);
  const Value axes = type_of(x).ranked ? integers(x, joined({{0}, count_from(2, rank_of(x))}))
                                       : concat({integers(x, {0}), axes_from(x, 2)}, 0);
  const Value centred = x - mean_over(x, axes, true), average = mean_over(x, axes, false),
              variance = mean_over(centred * centred, axes, false);
  const auto running = [&](const Value& old, const Value& now) {
    return as(as(old, x.dtype()) * momentum + now * (1 - momentum), old.dtype());
  };
  return {batch_norm(node[0], node[1], node[2], average, variance, epsilon),
          running(node[3], average), running(node[4], variance), as(average, node[0].dtype()),
          as(variance, node[0].dtype())};
}

// Its scale and bias were at first for each group, and are now for each channel.
Value import_group_norm(NodeImport& node) {
  node.ignore("stash_type");
  const Value x = widened(node[0]);
  const Index count = node.count("num_groups");
  const Value shape = stack(
      {size_along(x, 0), integers(x, {count}, {}), product(slice(shape_of(x), 0, 1)) / count}, 0);
  const Value groups = layer_norm(reshape(x, shape), {}, {}, {-1, node.real("epsilon", 1e-5F)});
  const auto affine = [&](const Value& y) {
    return y * along(widened(node[1]), 1, y) + along(widened(node[2]), 1, y);
  };
  return as(node.opset() < 21 ? reshape(affine(groups), shape_of(x))
                              : affine(reshape(groups, shape_of(x))),
            node[0].dtype());
}

Value import_rms_norm(NodeImport& node) {
  node.ignore("stash_type");
  const Value x = widened(node[0]);
  return as(
      rms_norm(x, as(node[1], x.dtype()), {node.integer("axis", -1), node.real("epsilon", 1e-5F)}),
      node[1].dtype());
}

Value import_lp_norm(NodeImport& node) {
  const Value x = widened(node[0]);
  const Index power = node.integer("p", 2), axis = node.integer("axis", -1);
  if (power != 1 && power != 2) reject("p must be 1 or 2, but is {}", power);
  const Value norm = power == 1 ? sum(abs(x), {axis}, true) : sqrt(sum(x * x, {axis}, true));
  return as(where(equal(norm, 0), 0, x / norm), node[0].dtype());
}

Value import_standardisation(NodeImport& node) {
  const Value x = widened(node[0]);
  Axes axes = node.find("axes") != nullptr ? node.list("axes") : Axes{0, 2, 3};
  // Until opset 9 it was experimental, and had other attributes.
  const bool old = node.opset() < 9;
  if (old && node.flag("across_channels")) axes = {0, 1, 2, 3};
  const Value centred = x - mean(x, axes, true);
  if (old && !node.flag("normalize_variance", true)) return as(centred, node[0].dtype());
  return as(centred / (sqrt(mean(centred * centred, axes, true)) + node.real("epsilon", 1e-9F)),
            node[0].dtype());
}

/// (x)
struct LocalResponseNorm {
  Index size = 1;
  double alpha = 0, beta = 0, bias = 0;

  Value decompose(const Values& in) const {
    const Value x = widened(in[0]);
    const Index channels = sizes_of(x)[axis_of(x, 1)];
    const Index before = std::min((size - 1) / 2, channels), after = std::min(size / 2, channels);
    const Value squares = pad_axis(x * x, 1, before, after);
    Value total = slice(squares, 1, 0, channels);
    for (Index shift = 1; shift <= before + after; ++shift)
      total = total + slice(squares, 1, shift, shift + channels);
    return as(x * exp(log(total * (alpha / static_cast<double>(size)) + bias) * -beta),
              in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(LocalResponseNorm, size, alpha, beta, bias);
};

Value import_response_norm(NodeImport& node) {
  return composite(LocalResponseNorm{node.count("size"), node.real("alpha", 1e-4F),
                                     node.real("beta", 0.75), node.real("bias", 1)},
                   {node[0]});
}

}  // namespace

void add_normalization_operators(OperatorTable& table) {
  table["Softmax"] = Operator([](NodeImport& node) { return import_softmax(node, false); });
  table["LogSoftmax"] = Operator([](NodeImport& node) { return import_softmax(node, true); });
  table["LayerNormalization"] = Operator(import_layer_norm);
  table["InstanceNormalization"] = Operator(import_instance_norm);
  table["BatchNormalization"] = Operator(import_batch_norm);
  table["GroupNormalization"] = Operator(import_group_norm);
  table["RMSNormalization"] = Operator(import_rms_norm);
  table["LpNormalization"] = Operator(import_lp_norm);
  table["MeanVarianceNormalization"] = Operator(import_standardisation);
  table["LRN"] = Operator(import_response_norm);
}

}  // namespace headrace::onnx
