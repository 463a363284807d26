#include <cmath>
#include <limits>

#include "kernels/cpu/convolution.hpp"

namespace headrace::kernels::cpu {
namespace {

template <class T>
using PoolPixel = void (*)(const T* const* pixels, Index count, Index channels, bool max, T divisor,
                           T* output);

void pool_doubles(const double* const* pixels, Index count, Index channels, bool max,
                  double divisor, double* output) {
  for (Index channel = 0; channel < channels; ++channel) {
    double result = max ? -std::numeric_limits<double>::infinity() : 0;
    for (Index i = 0; i < count; ++i) {
      const double value = pixels[i][channel];
      if (!max) result += value;
      if (max && (value > result || std::isnan(value))) result = value;
    }
    output[channel] = max ? result : result / divisor;
  }
}

// The taps along one axis that lie in the image or in its declared padding.
Index padded_taps(const PoolProblem& problem, int axis, Index output) {
  const Window& window = problem.window;
  const Index room =
      problem.sizes.input[axis] + window.pad_end[axis] - input_coordinate(window, axis, output, 0);
  return std::clamp<Index>(divide_up(room, window.dilation[axis]), 0, window.size[axis]);
}

template <class T>
void pool_range(const PoolProblem& problem, PoolPixel<T> pool_pixel, Range range, const T* input,
                T* output) {
  const Window& window = problem.window;
  const auto [height, width] = problem.sizes.input;
  auto* pixels = scratch<const T*>(Scratch::pointers, product(window.size));
  Pixel pixel(range.first, problem.sizes.output);
  for (Index i = range.first; i < range.end(); ++i, pixel.advance(problem.sizes.output)) {
    Index count = 0;
    for (Index row = 0; row < window.size[0]; ++row) {
      const Index y = input_coordinate(window, 0, pixel.y, row);
      if (!within(y, height)) continue;
      const T* line = input + (pixel.image * height + y) * width * problem.channels;
      for (Index column = 0; column < window.size[1]; ++column) {
        const Index x = input_coordinate(window, 1, pixel.x, column);
        if (within(x, width)) pixels[count++] = line + x * problem.channels;
      }
    }
    const Index divisor = problem.kind == PoolProblem::Kind::average_with_padding
                              ? padded_taps(problem, 0, pixel.y) * padded_taps(problem, 1, pixel.x)
                              : count;
    pool_pixel(pixels, count, problem.channels, problem.kind == PoolProblem::Kind::max,
               static_cast<T>(divisor), output + i * problem.channels);
  }
}

template <class T>
KernelPointer make_pool(const PoolProblem& problem, PoolPixel<T> pool_pixel, std::size_t workers) {
  const Index pixels = output_pixels(problem.sizes);
  const Index work = round_up(problem.channels, max_lanes) * (product(problem.window.size) + 4) *
                     (problem.dtype == DType::f32 ? 2 : 16);
  return make_loop("pool", pixels, count_tiles(pixels, work, tile_bytes, workers),
                   [=](Range range, void* const* operands) {
                     pool_range(problem, pool_pixel, range, static_cast<const T*>(operands[0]),
                                static_cast<T*>(operands[1]));
                   });
}

bool covers_image(const PoolProblem& problem) {
  constexpr std::array<Index, 2> ones{1, 1}, zeros{};
  return problem.window.size == problem.sizes.input && problem.sizes.output == ones &&
         problem.window.dilation == ones && problem.window.pad_begin == zeros;
}

}  // namespace

KernelPointer make_kernel(const PoolProblem& problem, std::size_t workers) {
  if (covers_image(problem)) {
    const bool max = problem.kind == PoolProblem::Kind::max;
    return make_kernel(ReduceProblem{.op = max ? ReduceOp::max : ReduceOp::mean,
                                     .dtype = problem.dtype,
                                     .outer = problem.sizes.batch,
                                     .length = product(problem.sizes.input),
                                     .inner = problem.channels},
                       workers);
  }
  if (problem.dtype == DType::f64) return make_pool<double>(problem, pool_doubles, workers);
  return make_pool<float>(problem, image_routines().pool_pixel, workers);
}

}  // namespace headrace::kernels::cpu
