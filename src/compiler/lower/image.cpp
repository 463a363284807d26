// Convolution and pooling. The kernels work on two spatial axes, so one axis becomes a width.

#include "compiler/lower/image.hpp"

#include "base/floats.hpp"
#include "base/limits.hpp"

namespace headrace::compiler {
namespace {

struct Geometry {
  kernels::Window window;
  kernels::ImageSizes sizes;
};

// `image` may have unknown sizes, which leave only the window's size, stride and dilation useful.
Geometry geometry(const ir::Window& window, const ir::Type& image, std::span<const Index> sizes) {
  const Indices input = image.ranked ? Indices(image.sizes.begin() + 2, image.sizes.end())
                                     : Indices(sizes.size(), ir::unknown);
  Geometry result{.sizes = {.batch = image.ranked ? image.sizes[0] : 1}};
  std::size_t place = 2 - sizes.size();
  for (const ir::Window::Axis& axis : window.resolve(input, sizes)) {
    result.window.size[place] = axis.size;
    result.window.stride[place] = axis.stride;
    result.window.dilation[place] = axis.dilation;
    result.window.pad_begin[place] = axis.pad_begin;
    result.window.pad_end[place] = axis.pad_end;
    result.sizes.input[place] = axis.input;
    result.sizes.output[place] = axis.output;
    ++place;
  }
  return result;
}

Geometry convolution_geometry(const ir::Program& program, const ir::Node& node) {
  return geometry(node.as<ir::Convolution>()->window, program[node.operands[0]].type,
                  std::span(program[node.operands[1]].type.sizes).subspan(2));
}

Index terms_of(const ir::Program& program, const ir::Node& node) {
  return ir::product(std::span(program[node.operands[1]].type.sizes).subspan(1));
}

kernels::PoolProblem::Kind kernel_kind(ir::Pool::Kind kind) {
  using Kind = kernels::PoolProblem::Kind;
  if (kind == ir::Pool::Kind::max) return Kind::max;
  return kind == ir::Pool::Kind::average ? Kind::average : Kind::average_with_padding;
}

}  // namespace

kernels::FilterProblem filter_problem(const ir::Program& program, const ir::Node& node) {
  const ir::Node& filters = program[node.operands[1]];
  const Index groups = node.as<ir::Convolution>()->groups;
  return {.dtype = filters.type.dtype,
          .input_channels = filters.type.sizes[1] * groups,
          .output_channels = filters.type.sizes[0],
          .groups = groups,
          .window = convolution_geometry(program, node).window,
          .format = format_of(filters)};
}

kernels::ConvolutionProblem convolution_problem(const ir::Program& program, const ir::Node& node) {
  kernels::FilterProblem filters = filter_problem(program, node);
  filters.dtype = node.type.dtype;  // Only their format still tells of 16-bit weights.
  return {filters, convolution_geometry(program, node).sizes, node.as<ir::Convolution>()->epilogue,
          is_half(node.as<ir::Convolution>()->declared)};
}

double convolution_flops(const ir::Program& program, const ir::Node& node) {
  return 2.0 * static_cast<double>(node.type.element_count()) *
         static_cast<double>(terms_of(program, node));
}

View lower_node(Lowering& lowering, const ir::Convolution& op) {
  const ir::Node& node = lowering.node();
  if (lowering.fused_into(node.operands[0]) == lowering.current())
    return lower_convolution_chain(lowering);
  kernels::ConvolutionProblem problem = convolution_problem(lowering.program(), node);
  View filters = lowering.operand(1);
  const Index terms = terms_of(lowering.program(), node);
  // Filters with no input channel may claim any window, at no cost to their file.
  if (terms == 0) limits::table_size(problem.filter.window.size[0], problem.filter.window.size[1]);
  if (!lowering.program()[node.operands[1]].is<ir::Packed>()) {
    problem.filter.format = lowering.target().quick_format(problem.filter);
    filters = lowering.allocate_bytes(lowering.target().packed_bytes(problem.filter));
    if (terms != 0) {
      lowering.launch(problem.filter, {{kernels::PackSlots::weights, lowering.dense_operand(1)},
                                       {kernels::PackSlots::packed, filters}});
    }
  }
  const AxisOrder order = channels_last(node.type.rank());
  View result = lowering.allocate(node.type, order);
  const View residual = lowering.dense_operand(ir::residual_operand, order);
  using kernels::GemmSlots;
  Launch& launch = lowering.launch(problem,
                                   {{GemmSlots::input, lowering.dense_operand(0, order)},
                                    {GemmSlots::weights, filters},
                                    {GemmSlots::bias, lowering.dense_operand(ir::bias_operand)},
                                    {GemmSlots::residual, residual},
                                    {GemmSlots::output, result}},
                                   convolution_flops(lowering.program(), node));
  launch.fused.epilogue = op.epilogue;
  lowering.may_overwrite(residual, result);
  explain_unchained(lowering);
  return result;
}

View lower_node(Lowering& lowering, const ir::Pool& op) {
  const ir::Type& type = lowering.node().type;
  const auto [window, sizes] = geometry(op.window, lowering.operands()[0], op.sizes);
  const AxisOrder order = channels_last(type.rank());
  View result = lowering.allocate(type, order);
  lowering.launch(
      kernels::PoolProblem{kernel_kind(op.kind), type.dtype, type.sizes[1], window, sizes},
      {{kernels::PoolProblem::input, lowering.dense_operand(0, order)},
       {kernels::PoolProblem::output, result}});
  return result;
}

}  // namespace headrace::compiler
