// Convolution, pooling, and the operators that undo a pool or an im2col.

#include <algorithm>

#include "base/division.hpp"
#include "graph/api/windows.hpp"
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

std::vector<Axis> axes_of(const ir::Pool& op, const Value& x) {
  return op.window.resolve(part_of(sizes_of(x), 2), op.sizes);
}

// [batch, channels, output, size, output, size...] as [batch, channels, outputs..., all taps].
Value taps_last(const Value& x) {
  const Indices sizes = sizes_of(x);
  Indices outputs{0, 1}, taps, kept = part_of(sizes, 0, 2);
  Index count = 1;
  for (Index axis = 2; axis < std::ssize(sizes); axis += 2) {
    outputs.push_back(axis);
    taps.push_back(axis + 1);
    kept.push_back(sizes[axis]);
    count *= sizes[axis + 1];
  }
  return reshape(transpose(x, joined({outputs, taps})), joined({kept, {count}}));
}

Value places_of_maxima(const Value& x, const ir::Pool& op, bool column_major) {
  const Indices sizes = sizes_of(x);
  const Index rank = std::ssize(sizes);
  const Indices flipped = joined({{0, 1}, [&] {
                                    Indices axes = count_from(2, rank);
                                    std::ranges::reverse(axes);
                                    return axes;
                                  }()});
  Value values = x;
  Value places = iota(integers(x, {ir::product(sizes)}, {}));
  places = column_major ? transpose(reshape(places, sizes_of(transpose(x, flipped))), flipped)
                        : reshape(places, sizes);
  for (Index place = 2; const Axis& axis : axes_of(op, x)) {
    // A tap in the padding reads the nearest of its window that is not, which changes no maximum.
    Indices taps = tap_positions(axis);
    for (Index& tap : taps) {
      if (tap < 0) tap += divide_up(-tap, axis.dilation) * axis.dilation;
      if (tap >= axis.input) tap -= divide_up(tap - axis.input + 1, axis.dilation) * axis.dilation;
      tap = std::max<Index>(tap, 0);
    }
    const Value table = integers(x, taps, {axis.output, axis.size});
    values = gather(values, table, place);
    places = gather(places, table, place);
    place += 2;
  }
  return squeeze(gather_elements(taps_last(places), argmax(taps_last(values), -1, true), -1), {-1});
}

/// (x, its maxima): where in all of x the maximum of each window lies.
struct MaxPoolIndices {
  ir::Pool op;
  bool column_major = false;

  static ir::Type infer(const ir::Operands& in) { return {DType::i64, in[1].sizes, in[1].ranked}; }
  Value decompose(const Values& in) const { return places_of_maxima(in[0], op, column_major); }
  HEADRACE_ATTRIBUTES(MaxPoolIndices, op, column_major);
};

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
    Value x = pow(abs(widened(in[0])), power);
    for (Index place = 2; const Axis& axis : axes_of(op, in[0])) {
      x = sum(unfold(x, place, axis), {place + 1});
      ++place;
    }
    return as(pow(x, 1 / power), in[0].dtype());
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

/// (columns, sizes of the image, sizes of a block). Each spatial axis in turn adds its taps to the
/// places that they were read from.
struct Col2Im {
  ir::Window window;

  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& in) {
    return ir::with_axes_changed(ir::Type::of_rank(in[0].dtype, 2), in[1], 1);
  }
  Value decompose(const Values& in) const {
    const Indices sizes = sizes_of(in[0], 3, "input"), image = integers_of(in[1]),
                  block = integers_of(in[2]);
    Shape(joined({image, block})).element_count();  // Refuses a negative size.
    const std::vector<Axis> axes = window.resolve(image, block);
    const Index count = std::ssize(axes);
    Indices outputs, order{0, 1};
    for (Index index = 0; index < count; ++index) {
      outputs.push_back(axes[index].output);
      order.insert(order.end(), {2 + count + index, 2 + index});
    }
    Value x = transpose(
        reshape(in[0], joined({{sizes[0], sizes[1] / ir::product(block)}, block, outputs})), order);
    for (Index place = 2; const Axis& axis : axes) {
      Indices taps = tap_positions(axis), shape = sizes_of(x);
      std::ranges::replace_if(
          taps, [&](Index tap) { return tap < 0 || tap >= axis.input; }, axis.input);
      shape.erase(shape.begin() + place);
      shape[place] = std::ssize(taps);
      const Value updates = reshape(x, shape);
      const Value places = expand(along(integers(x, taps), place, std::ssize(shape)), shape);
      shape[place] = axis.input + 1;
      const Value sums = scatter_elements(expand(scalar(x, x.dtype(), 0), shape), places, updates,
                                          place, ScatterMode::add);
      x = slice(sums, place++, 0, axis.input);
    }
    return x;
  }
  HEADRACE_ATTRIBUTES(Col2Im, window);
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
