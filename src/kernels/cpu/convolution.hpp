#pragma once

// The convolution algorithms. Each has its own packed form, so the filters' format decides which
// runs.

#include "kernels/cpu/gemm.hpp"

namespace headrace::kernels::cpu {

struct ConvolutionAlgorithm {
  std::size_t (*packed_bytes)(const FilterProblem& problem);
  KernelPointer (*make_packer)(const FilterProblem& problem, std::size_t workers);
  KernelPointer (*make_convolution)(const ConvolutionProblem& problem, std::size_t workers);
};

extern const ConvolutionAlgorithm direct_convolution, depthwise_convolution, plain_convolution,
    planar_convolution, winograd_convolution;

/// Whether `depthwise_convolution` can serve.
bool has_narrow_groups(const FilterProblem& filter);

/// Whether `planar_convolution` beats the others on filters of floats.
bool gains_from_planes(const FilterProblem& filter, Index expected_pixels);

/// The layout with which Winograd's algorithm beats the direct one, if there is one.
std::optional<WeightFormat::Layout> winograd_layout(const FilterProblem& filter,
                                                    Index expected_pixels);

/// The side of the output patches, or 0 if the format is not one of Winograd's.
constexpr Index winograd_size(const WeightFormat& format) {
  if (format.layout == WeightFormat::Layout::winograd_4) return 4;
  if (format.layout == WeightFormat::Layout::winograd_pairs) return 2;
  return format.layout == WeightFormat::Layout::winograd_2 ? 2 : 0;
}

/// Where the sums of a launch of bytes go, from output pixel `first_row` on. Its `column_sums` and
/// what belongs to a phase are left to the caller.
IntegerDestination integer_destination(const ConvolutionProblem& problem,
                                       const ByteRoutines& routines, Finish finish,
                                       void* const* operands, Index first_row);

/// The zero point of the input of such a launch.
inline int input_zero(void* const* operands) {
  const float zero = *static_cast<const float*>(operands[IntegerSlots::input_zero]);
  return zero > 0 ? static_cast<int>(std::min(zero, 255.0F)) : 0;  // A range with a NaN gives one.
}

inline Index input_bytes(const ConvolutionProblem& problem) {
  return problem.takes_bytes() ? 1 : 4;
}
inline Index output_bytes(const ConvolutionProblem& problem) {
  return problem.takes_bytes() ? static_cast<Index>(size_of(problem.requantization.result)) : 4;
}

/// The operands of an f32 launch.
struct ConvolutionOperands {
  ConvolutionOperands(const ConvolutionProblem& problem, void* const* operands)
      : input(static_cast<const float*>(operands[GemmSlots::input])),
        filters(static_cast<const float*>(operands[GemmSlots::weights])),
        destination(destination_of(problem.epilogue, problem.filter.output_channels, operands)) {}

  const float* input;
  const float* filters;
  Destination destination;  ///< With a row for each output pixel.
};

/// A place in a batch of images, which steps through them in memory order.
struct Pixel {
  Pixel(Index number, std::array<Index, 2> size)
      : image(quotient(number, size[0] * size[1])),
        y(quotient(number, size[1]) - image * size[0]),
        x(number - (image * size[0] + y) * size[1]) {}

  void advance(std::array<Index, 2> size) {
    if (++x < size[1]) return;
    x = 0;
    if (++y < size[0]) return;
    y = 0;
    ++image;
  }

  Index image, y, x;
};

/// The input coordinate under one tap of the window at `output`. It may lie in the padding.
inline Index input_coordinate(const Window& window, int axis, Index output, Index tap) {
  return output * window.stride[axis] - window.pad_begin[axis] + tap * window.dilation[axis];
}

inline bool within(Index coordinate, Index length) {
  return coordinate >= 0 && coordinate < length;
}

}  // namespace headrace::kernels::cpu
