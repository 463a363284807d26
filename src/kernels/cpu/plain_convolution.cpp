// Convolution in f64, one output at a time. The filters stay as they are given.

#include "kernels/cpu/convolution.hpp"

namespace headrace::kernels::cpu {
namespace {

std::size_t plain_bytes(const FilterProblem& filter) {
  return weight_count(filter) * sizeof(double);
}

KernelPointer make_plain_packer(const FilterProblem& filter, std::size_t workers) {
  return make_kernel(ElementwiseProblem::dense_copy(weight_count(filter), DType::f64, DType::f64),
                     workers);
}

// `terms` counts by tap, and then by input channel.
double convolve_one(const ConvolutionProblem& problem, const double* input, const double* filters,
                    const Pixel& pixel, Index channel, Range terms, double sum) {
  if (terms.count == 0) return sum;
  const FilterProblem& filter = problem.filter;
  const Window& window = filter.window;
  const auto [height, width] = problem.sizes.input;
  const Index depth = filter.input_channels / filter.groups, taps = product(window.size);
  input += channel / (filter.output_channels / filter.groups) * depth;
  filters += channel * depth * taps;
  for (Index tap = terms.first / depth; tap * depth < terms.end(); ++tap) {
    const Index y = input_coordinate(window, 0, pixel.y, tap / window.size[1]);
    const Index x = input_coordinate(window, 1, pixel.x, tap % window.size[1]);
    if (!within(y, height) || !within(x, width)) continue;
    const double* values = input + ((pixel.image * height + y) * width + x) * filter.input_channels;
    const Index end = std::min(depth, terms.end() - tap * depth);
    for (Index i = std::max<Index>(0, terms.first - tap * depth); i < end; ++i)
      sum += values[i] * filters[i * taps + tap];
  }
  return sum;
}

KernelPointer make_plain_convolution(const ConvolutionProblem& problem, std::size_t workers) {
  constexpr Index limit = 50'000;  // Each addition waits four cycles for the one before.
  constexpr Index tap_cost = 8;
  const Index channels = problem.filter.output_channels;
  const Index outputs = output_pixels(problem.sizes) * channels;
  const Index terms = terms_per_output(problem.filter), step = std::min(terms, limit / tap_cost);
  const Index work = 1 + step + tap_cost * std::min(step, product(problem.filter.window.size));
  const auto convolve = [=](Range range, Range part, void* const* operands) {
    auto* const output = static_cast<double*>(operands[GemmSlots::output]);
    for (Index i = range.first; i < range.end(); ++i) {
      output[i] = convolve_one(problem, static_cast<const double*>(operands[GemmSlots::input]),
                               static_cast<const double*>(operands[GemmSlots::weights]),
                               Pixel(i / channels, problem.sizes.output), i % channels, part,
                               part.first == 0 ? 0 : output[i]);
    }
  };
  return make_deep_loop("scalar convolution", outputs, count_tiles(outputs, work, limit, workers),
                        terms, step, convolve);
}

}  // namespace

const ConvolutionAlgorithm plain_convolution{plain_bytes, make_plain_packer,
                                             make_plain_convolution};

}  // namespace headrace::kernels::cpu
