#include "graph/api/new_node.hpp"
#include "graph/api/windows.hpp"
#include "graph/composites/attention.hpp"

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

/// (x, filters, optional bias), where the window's padding may be given once for both sides.
struct PaddedConvolution {
  ir::Window window;
  ir::Index groups = 1;

  static bool is_ready(const ir::Operands& in) { return in[1].ranked; }
  Value decompose(const compose::Values& in) const {
    ir::Window padded = window;
    padded.pads = both_sides(window.pads, compose::rank_of(in[1]) - 2);
    return compose::convolve(in[0], in[1], in[2], padded, groups);
  }
  HEADRACE_ATTRIBUTES(PaddedConvolution, window, groups);
};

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
  const compose::Scope scope("attention", q);
  for (const Value& operand : {k, v}) compose::anchor_of("attention", {operand});
  return compose::composite(compose::DotProductAttention{}, {q, k, v, mask});
}

Value layer_norm(const Value& x, const Value& scale, const Value& bias,
                 const LayerNormOptions& options) {
  const compose::Scope scope("layer_norm", x);
  // Any other type is left as it is, for the node to refuse.
  const auto widened = [&](const Value& value) {
    return value.dtype() == x.dtype() && is_floating(x.dtype()) ? compose::widened(value) : value;
  };
  Value y = compose::node(ir::LayerNorm{options.axis, options.epsilon}, {widened(x)});
  if (scale) y = y * widened(scale);
  if (bias) y = y + widened(bias);
  return compose::as(y, x.dtype());
}

Value rms_norm(const Value& x, const Value& scale, const LayerNormOptions& options) {
  const compose::Scope scope("rms_norm", x);
  const Value wide = compose::widened(x);
  const Value axes = compose::normalized_axes(x, options.axis);
  const Value mean = compose::node(ir::Reduce{ReduceOp::mean, true}, {wide * wide, axes});
  const Value y = wide * reciprocal(sqrt(mean + options.epsilon));
  return compose::as(scale ? y * compose::widened(scale) : y, x.dtype());
}

Value batch_norm(const Value& x, const Value& scale, const Value& bias, const Value& mean,
                 const Value& variance, double epsilon) {
  const compose::Scope scope("batch_norm", x);
  const Value wide = compose::widened(x);
  const auto channels = [&](const Value& list) {
    return compose::per_channel(compose::as(compose::anchor_of("batch_norm", {list}), wide.dtype()),
                                x);
  };
  const Value factor = channels(scale) / sqrt(channels(variance) + epsilon);
  // The mean is taken off first, which keeps the digits of values that lie close to a large one.
  return compose::as((wide - channels(mean)) * factor + channels(bias), x.dtype());
}

Value convolution(const Value& x, const Value& filters, const Value& bias,
                  const ConvolutionOptions& options) {
  const compose::Scope scope("convolution", x);
  return compose::written_out(
      PaddedConvolution{{options.strides, options.dilations, options.padding}, options.groups},
      {x, compose::anchor_of("convolution", {filters}), bias});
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
