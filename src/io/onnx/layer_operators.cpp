#include <algorithm>

#include "base/fail.hpp"
#include "graph/ops/composite.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

ValueId import_gemm(NodeImport& node) {
  const auto matrix = [&](std::size_t index, std::string_view transposed) {
    const ValueId x = node.input(index);
    if (index == 0 && node.opset() >= 29) {
      // From then on the first operand may be a vector or a batch.
      return node.flag(transposed) && node.rank(x) > 1 ? ir::transpose_matrices(node, x) : x;
    }
    // Naming both axes also checks the rank.
    const Indices order = node.flag(transposed) ? Indices{1, 0} : Indices{0, 1};
    return node.add(ir::Transpose{order}, {x});
  };
  const auto scaled = [&](ValueId x, std::string_view attribute) {
    const double factor = node.real(attribute, 1);
    if (factor == 1) return x;
    const DType dtype = node.dtype(x);
    const ValueId wide = node.cast(x, is_floating(dtype) ? dtype : DType::f64);
    return node.cast(node.apply(ScalarOp::multiply, wide, node.scalar_like(wide, factor)), dtype);
  };
  const ValueId product =
      scaled(node.add(ir::Matmul{}, {matrix(0, "transA"), matrix(1, "transB")}), "alpha");
  if (node.real("beta", 1) == 0 || node.optional_input(2) == absent) return product;
  return node.apply(ScalarOp::add, product, scaled(node.input(2), "beta"));
}

ir::Window read_window(NodeImport& node) {
  ir::Window window{node.list("strides"), node.list("dilations"), node.list("pads")};
  const std::string_view padding = node.text("auto_pad", "NOTSET");
  if (padding == "NOTSET" || padding.empty()) return window;
  window.pads.clear();
  if (padding == "SAME_UPPER") {
    window.padding = ir::Window::Padding::extra_after;
  } else if (padding == "SAME_LOWER") {
    window.padding = ir::Window::Padding::extra_before;
  } else if (padding != "VALID") {
    node.refuse(fmt::format("\"{}\" is not a kind of auto_pad", padding));
  }
  return window;
}

std::string unsupported_window(Attributes& node) {
  const std::size_t axes = std::max({node.list("kernel_shape").size(), node.list("strides").size(),
                                     node.list("pads").size() / 2});
  if (axes > 2) return fmt::format("{} spatial axes", axes);
  return node.has_output(1) ? "the output Indices" : "";
}

ValueId import_pool(NodeImport& node, ir::Pool::Kind kind) {
  node.find("storage_order");  // It only concerns the indices.
  ir::Window window = read_window(node);
  window.round_up = node.flag("ceil_mode");
  return node.add(ir::Pool{kind, node.required("kernel_shape").ints, std::move(window)},
                  {node.input()});
}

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

ValueId reduce(NodeImport& node, ReduceOp op, ValueId x, Index axes_input_since = 18) {
  return node.add(ir::Reduce{op, node.flag("keepdims", true), !node.flag("noop_with_empty_axes")},
                  {x, node.list_input("axes", axes_input_since, 1)});
}

ValueId sum_of_squares(NodeImport& node, ValueId x) {
  return reduce(node, ReduceOp::sum, node.apply(ScalarOp::multiply, x, x));
}

ValueId import_extreme_index(NodeImport& node, ReduceOp op) {
  return node.add(ir::Reduce{.op = op,
                             .keep_axes = node.flag("keepdims", true),
                             .last_index = node.flag("select_last_index")},
                  {node.input(), node.integers({node.integer("axis", 0)})});
}

void add_reductions(OperatorTable& table) {
  const std::pair<std::string_view, ReduceOp> plain[] = {{"ReduceMax", ReduceOp::max},
                                                         {"ReduceMean", ReduceOp::mean},
                                                         {"ReduceMin", ReduceOp::min},
                                                         {"ReduceProd", ReduceOp::product}};
  for (const auto& [name, op] : plain) {
    table[name] = {[op = op](NodeImport& node) { return reduce(node, op, node.input()); }};
  }
  table["ReduceSum"] = {
      [](NodeImport& node) { return reduce(node, ReduceOp::sum, node.input(), 13); }};
  table["ReduceL1"] = {[](NodeImport& node) {
    return reduce(node, ReduceOp::sum, node.apply(ScalarOp::abs, node.input()));
  }};
  table["ReduceSumSquare"] = {[](NodeImport& node) { return sum_of_squares(node, node.input()); }};
  table["ReduceL2"] = {[](NodeImport& node) {
    const DType dtype = node.dtype(node.input());
    const ValueId wide =
        node.cast(node.input(), is_floating(dtype) ? std::max(dtype, DType::f32) : DType::f64);
    return node.cast(node.apply(ScalarOp::sqrt, sum_of_squares(node, wide)), dtype);
  }};
  table["ArgMax"] = {
      [](NodeImport& node) { return import_extreme_index(node, ReduceOp::arg_max); }};
  table["ArgMin"] = {
      [](NodeImport& node) { return import_extreme_index(node, ReduceOp::arg_min); }};
  table["CumSum"] = {[](NodeImport& node) {
    return node.add(ir::Scan{node.flag("exclusive"), node.flag("reverse")},
                    {node.input(0), node.input(1)});
  }};
}

void add_normalisations(OperatorTable& table) {
  table["Softmax"] = {[](NodeImport& node) { return import_softmax(node, false); }};
  table["LogSoftmax"] = {[](NodeImport& node) { return import_softmax(node, true); }};
  table["LayerNormalization"] = {import_layer_norm};
  table["InstanceNormalization"] = {import_instance_norm};
  table["BatchNormalization"] = {[](NodeImport& node) {
                                   node.find("momentum");  // It only concerns training.
                                   return ir::batch_norm(
                                       node, node.input(),
                                       {node.input(1), node.input(2), node.input(3), node.input(4)},
                                       node.real("epsilon", 1e-5F));
                                 },
                                 [](Attributes& node) -> std::string {
                                   if (node.flag("training_mode") || node.has_output(1))
                                     return "training mode";
                                   return node.flag("spatial", true) ? "" : "spatial=0";
                                 }};
}

}  // namespace

void add_layer_operators(OperatorTable& table) {
  using Kind = ir::Pool::Kind;
  add_reductions(table);
  add_normalisations(table);
  table["MatMul"] = {
      [](NodeImport& node) { return node.add(ir::Matmul{}, {node.input(0), node.input(1)}); }};
  table["Gemm"] = {import_gemm};
  table["Conv"] = {[](NodeImport& node) {
                     return ir::convolution(node, node.input(0), node.input(1),
                                            node.optional_input(2), read_window(node),
                                            node.integer("group", 1));
                   },
                   unsupported_window};
  table["MaxPool"] = {[](NodeImport& node) { return import_pool(node, Kind::max); },
                      unsupported_window};
  table["AveragePool"] = {[](NodeImport& node) {
                            return import_pool(node, node.flag("count_include_pad")
                                                         ? Kind::average_with_padding
                                                         : Kind::average);
                          },
                          unsupported_window};
  table["GlobalMaxPool"] = {
      [](NodeImport& node) { return ir::global_pool(node, node.input(), ReduceOp::max); }};
  table["GlobalAveragePool"] = {
      [](NodeImport& node) { return ir::global_pool(node, node.input(), ReduceOp::mean); }};
}

}  // namespace headrace::onnx
