// Convolution with one filter for each channel. The filters are packed as [tap, channel].

#include <vector>

#include "kernels/cpu/convolution.hpp"

namespace headrace::kernels::cpu {
namespace {

std::size_t filter_bytes(const FilterProblem& filter) {
  return filter.groups * product(filter.window.size) * sizeof(float);
}

KernelPointer make_packer(const FilterProblem& filter, std::size_t workers) {
  const Index taps = product(filter.window.size);
  return make_kernel(ElementwiseProblem{.shape = {taps, filter.groups},
                                        .inputs = {{DType::f32, {1, taps}}},
                                        .output_strides = {filter.groups, 1}},
                     workers);
}

class DepthwiseConvolution final : public Kernel {
 public:
  DepthwiseConvolution(const ConvolutionProblem& problem, std::size_t workers)
      : problem_(problem),
        zeros_(problem.filter.groups),
        blocks_{problem.sizes.output[0], divide_up(problem.sizes.output[1], depthwise_pixels)} {
    const Window& window = problem.filter.window;
    const ImageRoutines& routines = image_routines();
    if (window.dilation[1] == 1)
      routine_ = routines.find_depthwise(window.size[1], window.stride[1]);
    if (routine_) {
      columns_ = (depthwise_pixels - 1) * window.stride[1] + window.size[1];
    } else {
      // Each tap counts as a filter row of width 1, with its own input for each pixel.
      routine_ = routines.find_depthwise(1, 1);
      runs_per_row_ = window.size[1];
      column_step_ = window.stride[1];
    }
    // An output costs its traffic, and about a quarter of a byte for each tap.
    const Index output_cost = 4 + 4 * product(window.stride) + product(window.size) / 4;
    tiles_ = count_tiles(
        block_count(), depthwise_pixels * round_up(problem.filter.groups, max_lanes) * output_cost,
        tile_bytes, workers);
  }

  std::string_view name() const override { return "depthwise convolution"; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* pointers) const override {
    const ConvolutionOperands operands(problem_, pointers);
    const auto [height, width] = problem_.sizes.output;
    const Range range = even_part(block_count(), tiles_, static_cast<Index>(tile));
    const Index filter_rows = problem_.filter.window.size[0] * runs_per_row_;
    auto* inputs = scratch<const float*>(Scratch::pointers, filter_rows * columns_);
    DepthwiseBlock block{.inputs = inputs,
                         .filter_rows = filter_rows,
                         .filters = operands.filters,
                         .channels = problem_.filter.groups};
    Pixel place(range.first, blocks_);
    for (Index done = 0; done < range.count; ++done, place.advance(blocks_)) {
      const Range pixels = fixed_part(width, depthwise_pixels, place.x);
      point_at_image(operands.input, place, inputs);
      block.pixels = pixels.count;
      block.destination =
          operands.destination.at((place.image * height + place.y) * width + pixels.first, 0);
      routine_(block);
      gemm_.activate_late(block.destination, pixels.count, block.channels);
    }
  }

 private:
  Index block_count() const { return problem_.sizes.batch * product(blocks_); }

  void point_at_image(const float* input, const Pixel& place, const float** inputs) const {
    const Window& window = problem_.filter.window;
    const auto [height, width] = problem_.sizes.input;
    const Index channels = problem_.filter.groups;
    for (Index row = 0; row < window.size[0]; ++row) {
      const Index y = input_coordinate(window, 0, place.y, row);
      const Index line = (place.image * height + y) * width;
      const Index usable = within(y, height) ? width : 0;
      for (Index run = 0; run < runs_per_row_; ++run) {
        Index x = input_coordinate(window, 1, place.x * depthwise_pixels, run);
        for (Index column = 0; column < columns_; ++column, x += column_step_) {
          *inputs++ = within(x, usable) ? input + (line + x) * channels : zeros_.data();
        }
      }
    }
  }

  ConvolutionProblem problem_;
  std::vector<float> zeros_;
  std::array<Index, 2> blocks_;  // In an image, down and across.
  ImageRoutines::Depthwise routine_ = nullptr;
  Gemm gemm_;
  Index runs_per_row_ = 1, columns_ = depthwise_pixels, column_step_ = 1;
  Index tiles_ = 1;
};

KernelPointer make_convolution(const ConvolutionProblem& problem, std::size_t workers) {
  return std::make_unique<DepthwiseConvolution>(problem, workers);
}

}  // namespace

const ConvolutionAlgorithm depthwise_convolution{filter_bytes, make_packer, make_convolution};

}  // namespace headrace::kernels::cpu
