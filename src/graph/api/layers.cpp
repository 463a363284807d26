#include "graph/api/new_node.hpp"
#include "graph/api/windows.hpp"
#include "graph/ops/composite.hpp"

namespace headrace {
namespace {

using detail::NewNode;

Value reduce(std::string_view name, ReduceOp op, const Value& x, const Axes& axes, bool keep_axes) {
  NewNode node(name, x);
  return node.result(ir::Reduce{op, keep_axes}, {node.anchor(), node.integers(axes)});
}

ir::Indices both_sides(const ir::Indices& padding, std::size_t axes) {
  ir::Indices amounts = padding;
  if (padding.size() == axes) amounts.insert(amounts.end(), padding.begin(), padding.end());
  return amounts;
}

Value pool(std::string_view name, ir::Pool::Kind kind, const Value& x, const Shape& window,
           const PoolOptions& options) {
  const compose::Scope scope(name, x);
  return compose::pool(x, {kind,
                           window,
                           {.strides = options.strides.empty() ? window : options.strides,
                            .dilations = options.dilations,
                            .pads = both_sides(options.padding, window.size()),
                            .round_up = options.round_up}});
}

}  // namespace

Value sum(const Value& x, const Axes& axes, bool keep_axes) {
  return reduce("sum", ReduceOp::sum, x, axes, keep_axes);
}
Value mean(const Value& x, const Axes& axes, bool keep_axes) {
  return reduce("mean", ReduceOp::mean, x, axes, keep_axes);
}
Value product(const Value& x, const Axes& axes, bool keep_axes) {
  return reduce("product", ReduceOp::product, x, axes, keep_axes);
}
Value min(const Value& x, const Axes& axes, bool keep_axes) {
  return reduce("min", ReduceOp::min, x, axes, keep_axes);
}
Value max(const Value& x, const Axes& axes, bool keep_axes) {
  return reduce("max", ReduceOp::max, x, axes, keep_axes);
}
Value argmin(const Value& x, std::int64_t axis, bool keep_axis) {
  return reduce("argmin", ReduceOp::arg_min, x, {axis}, keep_axis);
}
Value argmax(const Value& x, std::int64_t axis, bool keep_axis) {
  return reduce("argmax", ReduceOp::arg_max, x, {axis}, keep_axis);
}

Value cumulative_sum(const Value& x, std::int64_t axis) {
  NewNode node("cumulative_sum", x);
  return node.result(ir::Scan{}, {node.anchor(), node.integers({axis})});
}

Value softmax(const Value& x, std::int64_t axis) {
  NewNode node("softmax", x);
  return node.result(ir::Softmax{axis}, {node.anchor()});
}

Value log_softmax(const Value& x, std::int64_t axis) {
  NewNode node("log_softmax", x);
  return node.result(ir::Softmax{axis, true}, {node.anchor()});
}

Value matmul(const Value& a, const Value& b) {
  NewNode node("matmul", a);
  return node.result(ir::Matmul{}, {node.anchor(), node.operand(b)});
}

Value attention(const Value& q, const Value& k, const Value& v, const Value& mask) {
  NewNode node("attention", q);
  ir::ValueId scores =
      node.add(ir::Matmul{}, {node.anchor(), ir::transpose_matrices(node, node.operand(k))});
  const ir::ValueId depth = node.reshape(node.add(ir::ShapeOf{-1}, {node.anchor()}), {});
  const ir::ValueId root = node.apply(ScalarOp::sqrt, node.cast(depth, node.dtype(scores)));
  scores = node.apply(ScalarOp::divide, scores, root);
  if (mask) scores = node.apply(ScalarOp::add, scores, node.operand(mask));
  return node.result(ir::Matmul{}, {node.add(ir::Softmax{}, {scores}), node.operand(v)});
}

Value layer_norm(const Value& x, const Value& scale, const Value& bias,
                 const LayerNormOptions& options) {
  NewNode node("layer_norm", x);
  return node.result(ir::layer_norm(node, node.anchor(), options.axis, options.epsilon,
                                    node.optional(scale), node.optional(bias)));
}

Value rms_norm(const Value& x, const Value& scale, const LayerNormOptions& options) {
  const compose::Scope scope("rms_norm", x);
  const Value wide = compose::widened(x);
  const Axes axes =
      options.axis < 0
          ? compose::count_from(std::max<std::int64_t>(options.axis, -64), 0)
          : compose::count_from(compose::axis_of(x, options.axis), compose::rank_of(x));
  const Value y = wide * reciprocal(sqrt(mean(wide * wide, axes, true) + options.epsilon));
  return compose::as(scale ? y * compose::widened(scale) : y, x.dtype());
}

Value batch_norm(const Value& x, const Value& scale, const Value& bias, const Value& mean,
                 const Value& variance, double epsilon) {
  NewNode node("batch_norm", x);
  return node.result(ir::batch_norm(
      node, node.anchor(),
      {node.operand(scale), node.operand(bias), node.operand(mean), node.operand(variance)},
      epsilon));
}

Value convolution(const Value& x, const Value& filters, const Value& bias,
                  const ConvolutionOptions& options) {
  const compose::Scope scope("convolution", x);
  NewNode node("", x);
  const ir::Window window{options.strides, options.dilations,
                          both_sides(options.padding, node.rank(node.operand(filters)) - 2)};
  return compose::convolve(x, filters, bias, window, options.groups);
}

Value max_pool(const Value& x, const Shape& window, const PoolOptions& options) {
  return pool("max_pool", ir::Pool::Kind::max, x, window, options);
}

Value average_pool(const Value& x, const Shape& window, const PoolOptions& options) {
  using Kind = ir::Pool::Kind;
  return pool("average_pool", options.count_padding ? Kind::average_with_padding : Kind::average, x,
              window, options);
}

}  // namespace headrace
