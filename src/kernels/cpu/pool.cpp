#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "kernels/cpu/convolution.hpp"

namespace headrace::kernels::cpu {
namespace {

template <class T>
using PoolPixel = void (*)(const T* const* pixels, Index count, Index channels, bool max, T divisor,
                           T* output);

void pool_doubles(const double* const* pixels, Index count, Index channels, bool max,
                  double divisor, double* output) {
  for (Index channel = 0; channel < channels; ++channel) {
    double sum = 0, greatest = -std::numeric_limits<double>::infinity();
    bool has_nan = false;  // Kept apart, the maximum needs no branch.
    for (Index i = 0; i < count; ++i) {
      const double value = pixels[i][channel];
      sum += value;
      greatest = std::max(greatest, value);
      has_nan |= std::isnan(value);
    }
    output[channel] = max && !has_nan ? greatest : sum / divisor;
  }
}

// The taps along one axis that lie in the image or in its declared padding.
Index padded_taps(const PoolProblem& problem, int axis, Index output) {
  const Window& window = problem.window;
  const Index room =
      problem.sizes.input[axis] + window.pad_end[axis] - input_coordinate(window, axis, output, 0);
  return std::clamp<Index>(divide_up(room, window.dilation[axis]), 0, window.size[axis]);
}

// Points at the pixels under some of a window's taps, leaves out the padding, and counts them.
template <class T>
Index point_at_window(const PoolProblem& problem, const Pixel& pixel, Range rows, Range columns,
                      const T* input, const T** pixels) {
  const auto [height, width] = problem.sizes.input;
  Index count = 0;
  for (Index row = rows.first; row < rows.end(); ++row) {
    const Index y = input_coordinate(problem.window, 0, pixel.y, row);
    if (!within(y, height)) continue;
    const T* line = input + (pixel.image * height + y) * width * problem.channels;
    for (Index column = columns.first; column < columns.end(); ++column) {
      const Index x = input_coordinate(problem.window, 1, pixel.x, column);
      if (within(x, width)) pixels[count++] = line + x * problem.channels;
    }
  }
  return count;
}

Index divisor_of(const PoolProblem& problem, const Pixel& pixel, Index pixels_inside) {
  return problem.kind == PoolProblem::Kind::average_with_padding
             ? padded_taps(problem, 0, pixel.y) * padded_taps(problem, 1, pixel.x)
             : pixels_inside;
}

template <class T>
void pool_range(const PoolProblem& problem, PoolPixel<T> pool_pixel, Range range, const T* input,
                T* output) {
  const auto [rows, columns] = problem.window.size;
  auto* pixels = scratch<const T*>(Scratch::pointers, rows * columns);
  Pixel pixel(range.first, problem.sizes.output);
  for (Index i = range.first; i < range.end(); ++i, pixel.advance(problem.sizes.output)) {
    const Index count = point_at_window(problem, pixel, {0, rows}, {0, columns}, input, pixels);
    pool_pixel(pixels, count, problem.channels, problem.kind == PoolProblem::Kind::max,
               static_cast<T>(divisor_of(problem, pixel, count)), output + i * problem.channels);
  }
}

// One output pixel, a block of channels and a chunk of one row of taps at a time. The result so
// far joins each chunk as one more pixel.
template <class T>
Resumable pool_in_turns(PoolProblem problem, PoolPixel<T> pool_pixel, Index number, const T* input,
                        T* output) {
  constexpr Index block_channels = 256, chunk_taps = 256;
  const bool max = problem.kind == PoolProblem::Kind::max;
  const auto [rows, columns] = problem.window.size;
  const Pixel pixel(number, problem.sizes.output);
  const Index chunks = divide_up(columns, chunk_taps);
  std::array<const T*, chunk_taps + 1> pixels;
  for (Index first = 0; first < problem.channels; first += block_channels) {
    const Index channels = std::min(block_channels, problem.channels - first);
    T* const result = output + number * problem.channels + first;
    Index inside = 0;
    for (Index part = 0; part < rows * chunks; ++part) {
      const Range taps = fixed_part(columns, chunk_taps, part % chunks);
      Index count =
          point_at_window(problem, pixel, {part / chunks, 1}, taps, input + first, pixels.data());
      inside += count;
      if (part > 0) pixels[count++] = result;
      const Index divisor = part + 1 == rows * chunks ? divisor_of(problem, pixel, inside) : 1;
      pool_pixel(pixels.data(), count, channels, max, static_cast<T>(divisor), result);
      co_yield (taps.count + 8) * (2 + channels * Index{sizeof(T)} / 8);
    }
  }
}

template <class T>
KernelPointer make_pool(const PoolProblem& problem, PoolPixel<T> pool_pixel, std::size_t workers) {
  const Index pixels = output_pixels(problem.sizes);
  const Index work = round_up(problem.channels, max_lanes) * (product(problem.window.size) + 4) *
                     (problem.dtype == DType::f32 ? 2 : 16);
  if (work > longest_whole_tile * tile_bytes) {
    return make_resumable("pool", pixels, [=](Index pixel, void* const* operands) {
      return pool_in_turns(problem, pool_pixel, pixel,
                           static_cast<const T*>(operands[PoolProblem::input]),
                           static_cast<T*>(operands[PoolProblem::output]));
    });
  }
  return make_loop("pool", pixels, count_tiles(pixels, work, tile_bytes, workers),
                   [=](Range range, void* const* operands) {
                     pool_range(problem, pool_pixel, range,
                                static_cast<const T*>(operands[PoolProblem::input]),
                                static_cast<T*>(operands[PoolProblem::output]));
                   });
}

// An item is some channels of one output pixel.
KernelPointer make_byte_pool(const PoolProblem& problem, std::size_t workers) {
  const Index taps = product(problem.window.size);
  const Index block =
      std::min(problem.channels, round_up(divide_up(tile_bytes / 4, taps), cache_line_bytes));
  const Index blocks = divide_up(problem.channels, block),
              items = output_pixels(problem.sizes) * blocks;
  const auto pool = [=, routines = &byte_routines()](Range range, void* const* operands) {
    const auto* const input = static_cast<const std::uint8_t*>(operands[PoolProblem::input]);
    auto* pixels = scratch<const std::uint8_t*>(Scratch::pointers, taps);
    Index number = range.first / blocks, part = range.first % blocks;
    Pixel pixel(number, problem.sizes.output);
    for (Index left = range.count; left > 0; --left) {
      const Range channels = fixed_part(problem.channels, block, part);
      const Index count =
          point_at_window(problem, pixel, {0, problem.window.size[0]}, {0, problem.window.size[1]},
                          input + channels.first, pixels);
      const Index place = number * problem.channels + channels.first;
      if (problem.kind == PoolProblem::Kind::max) {
        routines->max_pixel(pixels, count, channels.count,
                            static_cast<std::uint8_t*>(operands[PoolProblem::output]) + place);
      } else {
        routines->mean_pixel(pixels, count, channels.count,
                             static_cast<int>(count) * problem.zero_point,
                             static_cast<float>(divisor_of(problem, pixel, count)),
                             static_cast<float*>(operands[PoolProblem::output]) + place);
      }
      if (++part < blocks) continue;
      part = 0;
      ++number;
      pixel.advance(problem.sizes.output);
    }
  };
  const Index work =
      (round_up(block, max_lanes) + (block % max_lanes != 0 ? 128 : 16)) * (taps + 4) / 2;
  return make_loop("int8 pool", items, count_tiles(items, work, tile_bytes, workers), pool);
}

// Eight at a time, in the four 16-bit parts of a word, which are added up before they can overflow.
Index sum_of_bytes(const std::uint8_t* bytes, Index count) {
  constexpr std::uint64_t even_bytes = 0x00FF00FF00FF00FF, add_parts = 0x0001000100010001;
  constexpr Index most_bytes = 256;
  Index sum = 0, done = 0;
  while (done + 8 <= count) {
    std::uint64_t parts = 0;
    for (const Index end = std::min(count, done + most_bytes); done + 8 <= end; done += 8) {
      std::uint64_t word = 0;
      std::memcpy(&word, bytes + done, sizeof(word));
      parts += (word & even_bytes) + (word >> 8 & even_bytes);
    }
    sum += static_cast<Index>(parts * add_parts >> 48);
  }
  return std::accumulate(bytes + done, bytes + count, sum);
}

// For images of one channel, whose window is all of each.
KernelPointer make_byte_means(const PoolProblem& problem, std::size_t workers) {
  const Index length = product(problem.window.size), runs = problem.sizes.batch;
  const auto average = [=](Range range, void* const* operands) {
    for (Index run = range.first; run < range.end(); ++run) {
      const auto* bytes =
          static_cast<const std::uint8_t*>(operands[PoolProblem::input]) + run * length;
      const Index sum = sum_of_bytes(bytes, length) - length * problem.zero_point;
      static_cast<float*>(operands[PoolProblem::output])[run] =
          static_cast<float>(sum) / static_cast<float>(length);
    }
  };
  return make_loop("int8 pool", runs, count_tiles(runs, length + 16, tile_bytes, workers), average);
}

bool covers_image(const PoolProblem& problem) {
  constexpr std::array<Index, 2> ones{1, 1}, zeros{};
  return problem.window.size == problem.sizes.input && problem.sizes.output == ones &&
         problem.window.dilation == ones && problem.window.pad_begin == zeros;
}

}  // namespace

KernelPointer make_kernel(const PoolProblem& problem, std::size_t workers) {
  if (problem.dtype == DType::u8) {
    const bool has_runs = problem.channels == 1 && covers_image(problem) &&
                          problem.kind == PoolProblem::Kind::average;
    return has_runs ? make_byte_means(problem, workers) : make_byte_pool(problem, workers);
  }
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
