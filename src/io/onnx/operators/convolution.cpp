// Convolution, pooling, and the operators that undo a pool or an im2col.

#include <algorithm>

#include "graph/api/windows.hpp"
#include "graph/composites/window_places.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

using Axis = ir::Window::Axis;

ir::Pool read_pool(NodeImport& node, ir::Pool::Kind kind) {
  ir::Window window = node.window();
  window.round_up = node.flag("ceil_mode");
  window.may_overhang = true;
  const Indices& sizes = node.required("kernel_shape").ints;
  if (!std::ranges::all_of(sizes, ir::is_known))
    reject("kernel_shape is {}", ir::describe_values(sizes));
  return {kind, sizes, std::move(window)};
}

Values import_max_pool(NodeImport& node) {
  const ir::Pool op = read_pool(node, ir::Pool::Kind::max);
  const bool column_major = node.flag("storage_order");
  const Value y = pool(node[0], op);
  if (!node.has_output(1)) return {y};
  return {y, composite(MaxPoolIndices{op, column_major}, {node[0], y})};
}

double norm_power(NodeImport& node) {
  return node.opset() == 1 ? node.real("p", 2) : static_cast<double>(node.integer("p", 2));
}

/// (x)
struct LpPool {
  ir::Pool op;
  double power = 2;

  Value decompose(const Values& in) const {
    // With every window inside the padding, each mean is over all its taps.
    const std::vector<Axis> axes = op.window.resolve(part_of(sizes_of(in[0]), 2), op.sizes);
    ir::Pool means{ir::Pool::Kind::average_with_padding, op.sizes, op.window};
    if (std::ranges::count(axes, 0, &Axis::output) == 0) {
      means.window = {op.window.strides, op.window.dilations, Indices(2 * axes.size())};
      for (std::size_t index = 0; const Axis& axis : axes) {
        const Index last = (axis.output - 1) * axis.stride + (axis.size - 1) * axis.dilation;
        means.window.pads[index] = axis.pad_begin;
        means.window.pads[axes.size() + index++] =
            std::max<Index>(last + 1 - axis.pad_begin - axis.input, 0);
      }
    }
    const Value sums = pool(pow(abs(widened(in[0])), power), means) * ir::product(op.sizes);
    return as(pow(sums, 1 / power), in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(LpPool, op, power);
};

/// (maxima, their indices, optional sizes of the result)
struct MaxUnpool {
  ir::Pool op;

  static constexpr std::size_t shape_operands = 2;
  Value decompose(const Values& in) const {
    Indices sizes = sizes_of(in[0]);
    const std::vector<Axis> axes =
        op.window.resolve(Indices(part_of(sizes, 2).size(), ir::unknown), op.sizes);
    for (std::size_t place = 2; const Axis& axis : axes) {
      sizes[place] = ir::product(Indices{sizes[place], axis.stride}) - axis.stride + axis.size -
                     axis.pad_begin - axis.pad_end;
      ++place;
    }
    if (in[2]) sizes = integers_of(in[2]);
    if (std::ssize(sizes) != rank_of(in[0]))
      reject("output_shape must have {} entries, but has {}", rank_of(in[0]), sizes.size());
    const Value zeros = expand(scalar(in[0], in[0].dtype(), 0), {Shape(sizes).element_count()});
    return reshape(scatter_elements(zeros, reshape(in[1], {-1}), reshape(in[0], {-1})), sizes);
  }
  HEADRACE_ATTRIBUTES(MaxUnpool, op);
};

Value global_pool(const Value& x, ReduceOp op) {
  return node(ir::Reduce{.op = op, .keep_axes = true, .none_means_all = false},
              {x, axes_from(x, 2)});
}

}  // namespace

void add_convolution_operators(OperatorTable& table) {
  using Kind = ir::Pool::Kind;
  table["Conv"] = Operator([](NodeImport& node) {
    node.ignore("kernel_shape");
    return convolve(node[0], node[1], node.maybe(2), node.window(), node.integer("group", 1));
  });
  table["Col2Im"] = Operator(
      [](NodeImport& node) { return composite(Col2Im{node.window()}, node.inputs(3, 3)); });
  table["MaxPool"] = Operator(import_max_pool);
  table["MaxUnpool"] = Operator([](NodeImport& node) {
    return composite(MaxUnpool{read_pool(node, {})}, node.inputs(2, 3));
  });
  table["LpPool"] = Operator([](NodeImport& node) {
    return composite(LpPool{read_pool(node, {}), norm_power(node)}, {node[0]});
  });
  table["AveragePool"] = Operator([](NodeImport& node) {
    return pool(node[0], read_pool(node, node.flag("count_include_pad") ? Kind::average_with_padding
                                                                        : Kind::average));
  });
  table["GlobalMaxPool"] =
      Operator([](NodeImport& node) { return global_pool(node[0], ReduceOp::max); });
  table["GlobalAveragePool"] =
      Operator([](NodeImport& node) { return global_pool(node[0], ReduceOp::mean); });
  table["GlobalLpPool"] = Operator([](NodeImport& node) {
    const double power = norm_power(node);
    const Value sums = global_pool(pow(abs(widened(node[0])), power), ReduceOp::sum);
    return as(pow(sums, 1 / power), node[0].dtype());
  });
}

}  // namespace headrace::onnx
