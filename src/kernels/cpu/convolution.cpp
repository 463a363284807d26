// Chooses a convolution algorithm.

#include "kernels/cpu/convolution.hpp"

#include "base/fail.hpp"
#include "kernels/cpu/packing.hpp"

namespace headrace::kernels::cpu {
namespace {

const ConvolutionAlgorithm& algorithm_of(const FilterProblem& filter) {
  using Layout = WeightFormat::Layout;
  switch (filter.format.layout) {
    case Layout::plain:
      if (filter.dtype == DType::f64) return plain_convolution;
      break;
    case Layout::panels:
    case Layout::pairs:
    case Layout::quads:
      return direct_convolution;
    case Layout::depthwise:
      return depthwise_convolution;
    case Layout::planes:
      return planar_convolution;
    case Layout::winograd_2:
    case Layout::winograd_4:
    case Layout::winograd_pairs:
      return winograd_convolution;
    case Layout::blocks:
    case Layout::outputs_first:
    case Layout::taps_first:
      break;
  }
  fail(ErrorCode::internal, "the CPU has no convolution for filters in this format");
}

}  // namespace

IntegerDestination integer_destination(const ConvolutionProblem& problem,
                                       const ByteRoutines& routines, Finish finish,
                                       void* const* operands, Index first_row) {
  const Index stride = problem.filter.output_channels, first = first_row * stride;
  const bool floats = problem.requantization.result == DType::f32;
  const auto* const residual = static_cast<const std::uint8_t*>(operands[GemmSlots::residual]);
  const auto* const scale = static_cast<const float*>(operands[IntegerSlots::input_scale]);
  return {
      .rule = problem.requantization,
      .floats =
          make_destination(problem.epilogue, operands[GemmSlots::bias], floats ? residual : nullptr,
                           floats ? operands[GemmSlots::output] : nullptr, stride)
              .at(first_row, 0),
      .data = static_cast<std::byte*>(operands[GemmSlots::output]) + first * output_bytes(problem),
      .residual = residual != nullptr && !floats ? residual + first : nullptr,
      .shifts = static_cast<const std::int32_t*>(operands[IntegerSlots::shifts]),
      .offsets = static_cast<const std::int32_t*>(operands[IntegerSlots::offsets]),
      .scales = static_cast<const float*>(operands[IntegerSlots::scales]),
      .input_weight = -input_zero(operands),
      .input_scale = scale != nullptr ? *scale : 1,
      .finish_floats = finish,
      .finish = routines.finish};
}

WeightFormat choose_format(const FilterProblem& problem, const FilterUse& use) {
  using Layout = WeightFormat::Layout;
  const DType dtype = problem.dtype;
  if (dtype == DType::f64) return {DType::f64, Layout::plain};
  if (dtype == DType::u8 || dtype == DType::i8)
    return {DType::i8, has_narrow_groups(problem) ? Layout::depthwise : Layout::quads};
  if (!is_floating(dtype)) reject("convolution is not defined for {}", to_string(dtype));
  if (use.allows_planes && gains_from_planes(problem, use.expected_pixels))
    return {DType::f32, Layout::planes};
  // Depthwise filters are a small part of a model, and each weight is loaded for every few pixels.
  if (has_narrow_groups(problem)) return {DType::f32, Layout::depthwise};
  if (use.plain_sums) return {dtype, Layout::panels};
  const Layout layout = winograd_layout(problem, use.expected_pixels).value_or(Layout::panels);
  const Index channels = problem.input_channels / problem.groups;
  if (!use.allows_bf16 ||
      !gains_from_bf16(terms_per_output(problem), problem.output_channels / problem.groups))
    return {dtype, layout};
  if (layout == Layout::panels) return {DType::bf16, Layout::pairs};
  // Patches of 4 by 4 save more than bf16 does, and would magnify its rounding too much.
  if (layout == Layout::winograd_4 || channels % 2 != 0) return {dtype, layout};
  return {DType::bf16, Layout::winograd_pairs};
}

std::size_t packed_bytes(const FilterProblem& problem) {
  return algorithm_of(problem).packed_bytes(problem);
}

KernelPointer make_kernel(const FilterProblem& problem, std::size_t workers) {
  return algorithm_of(problem).make_packer(problem, workers);
}

KernelPointer make_kernel(const ConvolutionProblem& problem, std::size_t workers) {
  return algorithm_of(problem.filter).make_convolution(problem, workers);
}

}  // namespace headrace::kernels::cpu
