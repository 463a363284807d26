#include <algorithm>

#include "base/fail.hpp"
#include "graph/ops/composite.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

ValueId import_softmax(NodeImport& node, bool log) {
  const ValueId x = node.input();
  if (node.opset() >= 13) return node.add(ir::Softmax{node.integer("axis", -1), log}, {x});
  // It used to run over all the axes from `axis` on together.
  const Index axis = node.integer("axis", 1);
  if (axis == -1 || (node.type(x).ranked && axis == node.type(x).rank() - 1))
    return node.add(ir::Softmax{-1, log}, {x});
  const ValueId rows = node.add(ir::Softmax{-1, log}, {node.add(ir::Flatten{axis}, {x})});
  return node.add(ir::Reshape{}, {rows, node.shape_of(x)});
}

ValueId import_layer_norm(NodeImport& node) {
  const ValueId x = node.input();
  const Index axis = node.integer("axis", -1);
  const double epsilon = node.real("epsilon", 1e-5F);
  const DType stash = find_dtype(node.integer("stash_type", 1)).value_or(DType::f32);
  if (!is_floating(stash)) node.refuse("stash_type is not a floating-point type");
  const ValueId y = ir::layer_norm(node, x, axis, epsilon, node.input(1), node.optional_input(2));
  if (!node.has_output(1) && !node.has_output(2)) return y;

  Indices axes;
  for (Index each = ir::normalize_axis(axis, node.rank(x)); each < node.rank(x); ++each)
    axes.push_back(each);
  const auto mean_of = [&](ValueId value) {
    return node.add(ir::Reduce{ReduceOp::mean, true}, {value, node.integers(axes)});
  };
  const ValueId wide = node.cast(x, stash);
  const ValueId mean = mean_of(wide);
  const ValueId centred = node.apply(ScalarOp::subtract, wide, mean);
  const ValueId variance = mean_of(node.apply(ScalarOp::multiply, centred, centred));
  const ValueId deviation =
      node.apply(ScalarOp::sqrt, node.apply(ScalarOp::add, variance, node.scalar(stash, epsilon)));
  node.more_outputs = {mean, node.apply(ScalarOp::reciprocal, deviation)};
  return y;
}

ValueId import_instance_norm(NodeImport& node) {
  const ValueId x = node.input();
  const ValueId scale = ir::per_channel(node, node.input(1), x);
  return ir::layer_norm(node, x, 2, node.real("epsilon", 1e-5F), scale,
                        ir::per_channel(node, node.input(2), x));
}

Values import_batch_norm(NodeImport& node) {
  const double epsilon = node.real("epsilon", 1e-5F), momentum = node.real("momentum", 0.9F);
  if (node.opset() < 7) node.find("is_test");  // Its outputs say whether it trains.
  // Files that have `spatial=0` often have one value for each channel all the same.
  if (!node.flag("spatial", true) && rank_of(node[3]) != 1) {
    const Value y = (widened(node[0]) - widened(node[3])) / sqrt(widened(node[4]) + epsilon);
    return {as(y * widened(node[1]) + widened(node[2]), node[0].dtype())};
  }
  if (!node.flag("training_mode") && (node.opset() >= 14 || !node.has_output(1))) {
    return {batch_norm(node[0], node[1], node[2], node[3], node[4], epsilon)};
  }
  const Value x = widened(node[0]);
  const Axes axes = joined({{0}, count_from(2, rank_of(x))});
  const Value centred = x - mean(x, axes, true), average = mean(x, axes),
              variance = mean(centred * centred, axes);
  const auto running = [&](const Value& old, const Value& now) {
    return as(as(old, x.dtype()) * momentum + now * (1 - momentum), old.dtype());
  };
  return {batch_norm(node[0], node[1], node[2], average, variance, epsilon),
          running(node[3], average), running(node[4], variance), as(average, node[0].dtype()),
          as(variance, node[0].dtype())};
}

// Its scale and bias were at first for each group, and are now for each channel.
Value import_group_norm(NodeImport& node) {
  node.find("stash_type");
  const Value x = widened(node[0]);
  const Index count = node.count("num_groups");
  const Value shape = stack(
      {size_along(x, 0), integers(x, {count}, {}), product(slice(shape_of(x), 0, 1)) / count}, 0);
  const Value groups = layer_norm(reshape(x, shape), {}, {}, {-1, node.real("epsilon", 1e-5F)});
  const auto affine = [&](const Value& y) {
    return y * along(widened(node[1]), 1, rank_of(y)) + along(widened(node[2]), 1, rank_of(y));
  };
  return as(node.opset() < 21 ? reshape(affine(groups), shape_of(x))
                              : affine(reshape(groups, shape_of(x))),
            node[0].dtype());
}

Value import_rms_norm(NodeImport& node) {
  node.find("stash_type");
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

Value import_response_norm(NodeImport& node) {
  const Index size = node.count("size");
  const double alpha = node.real("alpha", 1e-4F), beta = node.real("beta", 0.75),
               bias = node.real("bias", 1);
  return when_sized({node[0]}, {}, [=](const Values& in) {
    const Value x = widened(in[0]);
    const Index channels = sizes_of(x)[axis_of(x, 1)];
    const Index before = std::min((size - 1) / 2, channels), after = std::min(size / 2, channels);
    const Value squares = pad_axis(x * x, 1, before, after);
    Value total = slice(squares, 1, 0, channels);
    for (Index shift = 1; shift <= before + after; ++shift)
      total = total + slice(squares, 1, shift, shift + channels);
    return as(x * exp(log(total * (alpha / static_cast<double>(size)) + bias) * -beta),
              in[0].dtype());
  });
}

}  // namespace

void add_normalization_operators(OperatorTable& table) {
  table["Softmax"] = {[](NodeImport& node) { return import_softmax(node, false); }};
  table["LogSoftmax"] = {[](NodeImport& node) { return import_softmax(node, true); }};
  table["LayerNormalization"] = {import_layer_norm};
  table["InstanceNormalization"] = {import_instance_norm};
  table["BatchNormalization"] = on_values(import_batch_norm);
  table["GroupNormalization"] = on_values(import_group_norm);
  table["RMSNormalization"] = on_values(import_rms_norm);
  table["LpNormalization"] = on_values(import_lp_norm);
  table["MeanVarianceNormalization"] = on_values(import_standardisation);
  table["LRN"] = on_values(import_response_norm);
}

}  // namespace headrace::onnx
