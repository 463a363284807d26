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

bool is_byte_matmul(const ir::Node& node) {
  return node.is<ir::IntegerProduct>() && node.as<ir::IntegerProduct>()->is_matmul;
}

AxisOrder image_order(const ir::Node& node, Index rank) {
  return is_byte_matmul(node) ? row_major(rank) : channels_last(rank);
}

Geometry convolution_geometry(const ir::Program& program, const ir::Node& node) {
  const Indices& filters = program[node.operands[1]].type.sizes;
  if (!is_byte_matmul(node))
    return geometry(convolution_of(node)->window, program[node.operands[0]].type,
                    std::span(filters).subspan(2));
  const Index rows = node.type.element_count() / filters[1];
  return {.sizes = {1, {1, rows}, {1, rows}}};
}

Index terms_of(const ir::Program& program, const ir::Node& node) {
  const std::span filters(program[node.operands[1]].type.sizes);
  return is_byte_matmul(node) ? filters[0] : ir::product(filters.subspan(1));
}

kernels::PoolProblem::Kind kernel_kind(ir::Pool::Kind kind) {
  using Kind = kernels::PoolProblem::Kind;
  if (kind == ir::Pool::Kind::max) return Kind::max;
  return kind == ir::Pool::Kind::average ? Kind::average : Kind::average_with_padding;
}

void choose_layouts(const Lowering& lowering, kernels::ConvolutionProblem& problem) {
  using Layout = WeightFormat::Layout;
  const Layout layout = problem.filter.format.layout;
  problem.planar_input = layout == Layout::planes && lowering.operand(0).strides[1] != 1;
  // A result of the run is transposed while it is in the cache.
  problem.planar_output = layout == Layout::planes ||
                          (layout == Layout::panels && lowering.is_output(lowering.current()) &&
                           !problem.epilogue.residual && problem.filter.output_channels > 1 &&
                           problem.sizes.output != std::array<Index, 2>{1, 1});
}

View lower_convolution(Lowering& lowering) {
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
  const Index rank = node.type.rank();
  choose_layouts(lowering, problem);
  const AxisOrder channels = image_order(node, rank);
  View result = lowering.allocate(node.type, problem.planar_output ? row_major(rank) : channels);
  ConvolutionBindings operands;
  operands.add(lowering, node,
               lowering.dense_operand(0, problem.planar_input ? row_major(rank) : channels),
               filters, result, problem.takes_bytes());
  Launch& launch =
      lowering.launch(problem, operands.all(), convolution_flops(lowering.program(), node));
  launch.fused.epilogue = problem.epilogue;
  launch.fused.requantizes = node.type.dtype == DType::u8;
  launch.fused.table = node.operand(ir::IntegerProduct::table) != absent;
  lowering.may_overwrite(operands.all()[kernels::GemmSlots::residual].view, result);
  explain_unchained(lowering);
  return result;
}

// Whether the windows are whole rows or the whole image, and so lie one after the other in a plane.
bool is_run_after_run(const kernels::Window& window, const kernels::ImageSizes& sizes) {
  constexpr std::array<Index, 2> ones{1, 1}, zeros{};
  return window.size[1] == sizes.input[1] && window.stride == ones && window.dilation == ones &&
         window.pad_begin == zeros && window.pad_end == zeros &&
         (window.size[0] == 1 || window.size[0] == sizes.input[0]);
}

View lower_pool(Lowering& lowering, const ir::Pool& op, int zero_point) {
  const ir::Type image = lowering.operands()[0];
  const ir::Type& type = lowering.node().type;
  auto [window, sizes] = geometry(op.window, image, op.sizes);
  // Windows that are whole images become a reduction, in either layout.
  const bool is_global = image.dtype == DType::f32 && window.size == sizes.input &&
                         type.element_count() == type.sizes[0] * type.sizes[1] &&
                         window.pad_begin == std::array<Index, 2>{};
  if (!is_global) {
    if (std::optional<View> result = lower_separable_pool(lowering, op)) return std::move(*result);
  }
  // Each plane of a row-major image is an image of one channel. f64 has no vectors to fill.
  const bool by_runs = image.dtype == DType::u8 && op.kind != ir::Pool::Kind::max &&
                       is_run_after_run(window, sizes) && lowering.operand(0).is_row_major();
  const bool by_planes =
      by_runs || (lowering.operand(0).is_row_major() && (is_global || image.dtype == DType::f64));
  if (by_planes) sizes.batch *= type.sizes[1];
  if (by_runs) {
    sizes.batch *= std::exchange(sizes.output[0], 1);
    sizes.input = window.size;
  }
  const AxisOrder order = by_planes ? row_major(type.rank()) : channels_last(type.rank());
  View result = lowering.allocate(type, order);
  lowering.launch(kernels::PoolProblem{kernel_kind(op.kind), image.dtype,
                                       by_planes ? 1 : type.sizes[1], window, sizes, zero_point},
                  {{kernels::PoolProblem::input, lowering.dense_operand(0, order)},
                   {kernels::PoolProblem::output, result}});
  return result;
}

}  // namespace

const ir::Convolution* convolution_of(const ir::Node& node) {
  const auto* integers = node.as<ir::IntegerProduct>();
  return integers != nullptr ? &integers->convolution : node.as<ir::Convolution>();
}

kernels::FilterProblem filter_problem(const ir::Program& program, const ir::Node& node) {
  const ir::Node& filters = program[node.operands[1]];
  const Index groups = convolution_of(node)->groups;
  const bool is_matrix = is_byte_matmul(node);
  return {.dtype = filters.type.dtype,
          .input_channels = filters.type.sizes[is_matrix ? 0 : 1] * groups,
          .output_channels = filters.type.sizes[is_matrix ? 1 : 0],
          .groups = groups,
          .window = convolution_geometry(program, node).window,
          .format = format_of(filters),
          .is_matrix = is_matrix};
}

kernels::ConvolutionProblem convolution_problem(const ir::Program& program, const ir::Node& node) {
  const ir::Convolution& op = *convolution_of(node);
  kernels::ConvolutionProblem problem{filter_problem(program, node),
                                      convolution_geometry(program, node).sizes, op.epilogue,
                                      is_half(op.declared)};
  if (const auto* integers = node.as<ir::IntegerProduct>()) {
    problem.requantization = integers->requantization;
  } else {
    problem.filter.dtype = node.type.dtype;  // Only their format still tells of 16-bit weights.
  }
  return problem;
}

double convolution_flops(const ir::Program& program, const ir::Node& node) {
  return 2.0 * static_cast<double>(node.type.element_count()) *
         static_cast<double>(terms_of(program, node));
}

void ConvolutionBindings::add(Lowering& lowering, const ir::Node& node, View input, View filters,
                              View output, bool all_slots) {
  using kernels::GemmSlots;
  using kernels::IntegerSlots;
  const std::size_t stage = bindings_.size() / kernels::ConvolutionChainProblem::stage_slots;
  const auto bind = [&](kernels::Slot slot, View view) {
    bindings_.push_back({kernels::ConvolutionChainProblem::slot(stage, slot),
                         views_.emplace_back(std::move(view))});
  };
  const auto list = [&](std::size_t index) {
    const ValueId id = node.operand(index);
    return id != absent ? lowering.dense_value(id, row_major(lowering.view(id).rank())) : View();
  };
  bind(GemmSlots::input, std::move(input));
  bind(GemmSlots::weights, std::move(filters));
  bind(GemmSlots::bias, list(ir::bias_operand));
  const Index rank = node.type.rank();
  bind(GemmSlots::residual,
       lowering.dense_value(node.operand(ir::residual_operand),
                            output.is_row_major() ? row_major(rank) : channels_last(rank)));
  bind(GemmSlots::output, std::move(output));
  if (!all_slots) return;
  using Op = ir::IntegerProduct;
  bind(IntegerSlots::input_zero, list(Op::input_zero));
  bind(IntegerSlots::input_scale, list(Op::input_scale));
  bind(IntegerSlots::shifts, list(Op::shifts));
  bind(IntegerSlots::scales, list(Op::scales));
  bind(IntegerSlots::offsets, list(Op::offsets));
  bind(IntegerSlots::table, list(Op::table));
}

View lower_node(Lowering& lowering, const ir::Convolution& /*op*/) {
  return lower_convolution(lowering);
}
View lower_node(Lowering& lowering, const ir::IntegerProduct& /*op*/) {
  return lower_convolution(lowering);
}

View lower_node(Lowering& lowering, const ir::Pool& op) { return lower_pool(lowering, op, 0); }
View lower_node(Lowering& lowering, const ir::BytePool& op) {
  return lower_pool(lowering, op.pool, op.zero_point);
}

}  // namespace headrace::compiler
