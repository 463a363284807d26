// Resizing, separable pooling, sampling, col2im and the places of maxima. Unlike convolution, these
// take an image in the layout that it has.

#include <algorithm>
#include <deque>
#include <map>

#include "base/limits.hpp"
#include "compiler/lower/image.hpp"

namespace headrace::compiler {
namespace {

using kernels::ResampleProblem;
using ResampledAxes = std::map<Index, ResampleProblem::Axis>;

// With fewer elements in a line, or channels in a pixel, most of a vector's lanes may be idle.
constexpr Index widest_vector = 16;

kernels::WindowAxis kernel_axis(const ir::Window::Axis& axis) {
  return {axis.input,    axis.output,    axis.size,   axis.stride,
          axis.dilation, axis.pad_begin, axis.pad_end};
}

std::vector<kernels::WindowAxis> kernel_axes(const std::vector<ir::Window::Axis>& axes) {
  std::vector<kernels::WindowAxis> result(axes.size());
  std::ranges::transform(axes, result.begin(), kernel_axis);
  return result;
}

// The best layout for the current node's result, if its first user tells.
std::optional<AxisOrder> wanted_order(const Lowering& lowering) {
  constexpr ValueId farthest = 32;
  const ir::Program& program = lowering.program();
  const ValueId id = lowering.current();
  const Index rank = lowering.node().type.rank();
  if (lowering.is_output(id) || rank < 3) return row_major(rank);
  for (ValueId user = id + 1; user < std::min(id + farthest, program.size()); ++user) {
    const ir::Node& node = program[user];
    if (node.operand(0) != id) continue;
    if (node.is<ir::Convolution>() && !is_planar(program, node)) return channels_last(rank);
    // A few classes are compared faster plane by plane.
    if (node.is<ir::Reduce>() && lowering.node().type.sizes[1] < 2 * widest_vector)
      return row_major(rank);
    break;
  }
  return {};
}

// Takes the innermost axes that are left, as many as one launch can.
ResampleProblem next_pass(const Indices& sizes, const AxisOrder& order, ResampledAxes& axes) {
  ResampleProblem problem;
  auto axis = order.rbegin();
  for (; !axes.contains(*axis); ++axis) problem.inner *= sizes[*axis];
  ResampleProblem::Axis last = std::move(axes.extract(*axis++).mapped());
  const Index room = ResampleProblem::most_terms / problem.inner / last.reach();
  // The kernel makes a table for the outputs of its columns.
  if (room == 0 || last.output > limits::table / problem.inner) {
    problem.rows = std::move(last);
  } else {
    problem.columns = std::move(last);
    if (axis != order.rend() && axes.contains(*axis) && axes[*axis].taps <= room)
      problem.rows = std::move(axes.extract(*axis++).mapped());
  }
  for (; axis != order.rend(); ++axis) problem.outer *= sizes[*axis];
  return problem;
}

// Values that are only picked move as words, or failing that as bytes.
void move_as_words(ResampleProblem& problem) {
  const Index bytes = problem.inner * static_cast<Index>(size_of(problem.dtype));
  const bool words = bytes % 4 == 0;
  problem.dtype = problem.result = words ? DType::f32 : DType::u8;
  problem.inner = words ? bytes / 4 : bytes;
}

View resample(Lowering& lowering, ResampleProblem::Kind kind, const AxisOrder& order,
              ResampledAxes axes) {
  const bool picks =
      kind == ResampleProblem::Kind::weighted && axes.begin()->second.weights.empty();
  const ir::Type& type = lowering.node().type;
  View x = lowering.dense_operand(0, order);
  while (!axes.empty()) {
    ResampleProblem problem = next_pass(x.sizes, order, axes);
    // Bytes are rounded only once.
    ir::Type next{picks || axes.empty() ? type.dtype : DType::f32, type.sizes};
    for (const auto& [axis, left] : axes) next.sizes[axis] = left.input;
    problem.kind = kind;
    problem.dtype = x.dtype;
    problem.result = next.dtype;
    if (picks) move_as_words(problem);
    View result = lowering.allocate(next, order);
    lowering.launch(std::move(problem),
                    {{ResampleProblem::input, x}, {ResampleProblem::output, result}});
    x = std::move(result);
  }
  return x;
}

// Of the two layouts of images, the nearer to the one that it has.
AxisOrder own_order(const View& x) {
  return x.rank() > 2 && x.sizes[1] > 1 && x.strides[1] == 1 ? channels_last(x.rank())
                                                             : row_major(x.rank());
}

// Whether going down and then across takes far fewer taps than each window has.
bool saves_taps(const std::vector<ir::Window::Axis>& axes) {
  if (axes.size() < 2) return false;
  const Index separate = axes[0].size * axes[1].stride + axes[1].size;
  return 2 * separate <= axes[0].size * axes[1].size;
}

}  // namespace

std::optional<View> lower_separable_pool(Lowering& lowering, const ir::Pool& op) {
  using Kind = ResampleProblem::Kind;
  const View& x = lowering.operand(0);
  const bool is_max = op.kind == ir::Pool::Kind::max;
  if (!lowering.target().traits().has_image_kernels || x.element_count() == 0 ||
      (x.dtype != DType::f32 && (x.dtype != DType::u8 || !is_max)) ||
      std::ranges::max(op.sizes) > kernels::WindowAxis::most_taps) {
    return {};
  }
  const std::vector<ir::Window::Axis> windows =
      op.window.resolve(std::span(x.sizes).subspan(2), op.sizes);
  AxisOrder order = own_order(x);
  if (x.sizes[1] >= widest_vector) {
    if (windows.back().output < widest_vector) order = channels_last(x.rank());
    // A window of bytes is read four times as fast as its rows can be widened.
    if (order == channels_last(x.rank()) && (x.dtype == DType::u8 || !saves_taps(windows)))
      return {};
  }
  ResampledAxes axes;
  for (Index axis = 2; const ir::Window::Axis& window : windows)
    axes[axis++] = {kernel_axis(window)};
  const Kind mean = op.kind == ir::Pool::Kind::average ? Kind::average : Kind::average_with_padding;
  return resample(lowering, is_max ? Kind::max : mean, order, std::move(axes));
}

View lower_node(Lowering& lowering, const ir::Resample& op) {
  const View& x = lowering.operand(0);
  ResampledAxes axes;
  for (std::size_t entry = 0; entry < op.axes.size(); ++entry) {
    ResampleProblem::Axis& axis = axes[op.axes[entry]];
    axis.starts = *lowering.operands().integers(1 + 2 * entry);
    axis.input = x.sizes[op.axes[entry]];
    axis.output = std::ssize(axis.starts);
    if (const ValueId id = lowering.node().operand(2 + 2 * entry); id != absent) {
      const std::vector<double> weights = *lowering.program().numbers(id);
      axis.weights.assign(weights.begin(), weights.end());
      axis.taps = lowering.program()[id].type.sizes[1];
    }
  }
  // The smaller of the two images is the one to change its layout.
  const bool grows = lowering.node().type.element_count() > x.element_count();
  const std::optional<AxisOrder> wanted = grows ? wanted_order(lowering) : std::nullopt;
  return resample(lowering, ResampleProblem::Kind::weighted, wanted.value_or(x.order()),
                  std::move(axes));
}

View lower_node(Lowering& lowering, const ir::Sample& op) {
  using kernels::SampleProblem;
  const View& x = lowering.operand(0);
  const ir::Type& type = lowering.node().type;
  const bool channels_are_last = own_order(x) != row_major(x.rank());
  // Reading whole pixels repays a transpose, unless most of them are never read.
  const bool turns =
      2 * x.sizes[1] >= widest_vector && type.element_count() * op.taps >= x.element_count();
  const SampleProblem problem{.batch = x.sizes[0],
                              .channels = x.sizes[1],
                              .points = type.sizes[2],
                              .sizes = {x.sizes.begin() + 2, x.sizes.end()},
                              .taps = op.taps,
                              .zero_outside = op.zero_outside,
                              .reflects = op.reflects,
                              .corners_aligned = op.corners_aligned,
                              .input_channels_last = channels_are_last || turns,
                              .output_channels_last = channels_are_last};
  const View image = lowering.dense_operand(
      0, problem.input_channels_last ? channels_last(x.rank()) : row_major(x.rank()));
  View result = lowering.allocate(type, channels_are_last ? channels_last(3) : row_major(3));
  std::deque<View> points;
  std::vector<Binding> operands{{SampleProblem::input, image}, {SampleProblem::output, result}};
  for (std::size_t axis = 0; axis < problem.sizes.size(); ++axis) {
    operands.push_back(
        {SampleProblem::coordinates(axis), points.emplace_back(lowering.dense_operand(1 + axis))});
  }
  lowering.launch(problem, operands);
  return result;
}

View lower_node(Lowering& lowering, const ir::PoolIndices& op) {
  using kernels::PoolIndicesProblem;
  const View x = lowering.dense_operand(0);
  const auto axes = op.pool.window.resolve(std::span(x.sizes).subspan(2), op.pool.sizes);
  View result = lowering.allocate(lowering.node().type);
  lowering.launch(PoolIndicesProblem{x.sizes[0] * x.sizes[1], kernel_axes(axes), op.column_major},
                  {{PoolIndicesProblem::input, x}, {PoolIndicesProblem::output, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::Fold& op) {
  using kernels::FoldProblem;
  const View columns = lowering.dense_operand(0);
  View result = lowering.allocate(lowering.node().type);
  lowering.launch(FoldProblem{columns.sizes[0] * columns.sizes[1],
                              kernel_axes(op.window.resolve(op.image, op.block))},
                  {{FoldProblem::input, columns}, {FoldProblem::output, result}});
  return result;
}

}  // namespace headrace::compiler
