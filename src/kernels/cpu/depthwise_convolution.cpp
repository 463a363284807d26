// Convolution with channels in the lanes: one filter for each channel, or groups so narrow that a
// vector holds them whole. The filters are packed as [tap, input channel of the group, channel].

#include <bit>
#include <vector>

#include "kernels/cpu/convolution.hpp"
#include "kernels/filter_packing.hpp"

namespace headrace::kernels::cpu {
namespace {

Index group_size(const FilterProblem& filter) { return filter.input_channels / filter.groups; }

std::size_t depthwise_filter_bytes(const FilterProblem& filter) {
  return filter.output_channels * group_size(filter) * product(filter.window.size) * sizeof(float);
}

KernelPointer make_depthwise_packer(const FilterProblem& filter, std::size_t workers) {
  return make_kernel(filter_packing(filter), workers);
}

class DepthwiseConvolution final : public Kernel {
 public:
  DepthwiseConvolution(const ConvolutionProblem& problem, std::size_t workers)
      : problem_(problem),
        zeros_(problem.filter.input_channels),
        blocks_{problem.sizes.output[0], divide_up(problem.sizes.output[1], depthwise_pixels)} {
    const Window& window = problem.filter.window;
    const ImageRoutines& routines = image_routines();
    if (window.dilation[1] == 1)
      routine_ = routines.find_depthwise(window.size[1], window.stride[1], group_size_ > 1);
    if (routine_) {
      columns_ = (depthwise_pixels - 1) * window.stride[1] + window.size[1];
    } else {
      // Each tap counts as a filter row of width 1, with its own input for each pixel.
      routine_ = routines.find_depthwise(1, 1, group_size_ > 1);
      runs_per_row_ = window.size[1];
      column_step_ = window.stride[1];
    }
    // An output costs its traffic, and about a quarter of a byte for each product.
    const Index output_cost =
        4 + 4 * product(window.stride) + product(window.size) * group_size_ / 4;
    tiles_ = count_tiles(
        block_count(),
        depthwise_pixels * round_up(problem.filter.input_channels, max_lanes) * output_cost,
        tile_bytes, workers);
  }

  std::string_view name() const override {
    return group_size_ == 1 ? "depthwise convolution" : "narrow-group convolution";
  }
  bool works_in_place() const override { return true; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* pointers) const override {
    const ConvolutionOperands operands(problem_, pointers);
    const auto [height, width] = problem_.sizes.output;
    const Range range = even_part(block_count(), tiles_, static_cast<Index>(tile));
    const Window& window = problem_.filter.window;
    const Index channels = problem_.filter.input_channels;
    auto* inputs =
        scratch<const float*>(Scratch::pointers, window.size[0] * runs_per_row_ * columns_);
    for (Index done = 0; done < range.count;) {
      const Pixel place(range.first + done, blocks_);
      const Range rows = rows_in_image(place.y);
      const Index end = std::min(blocks_[1], place.x + range.count - done);
      DepthwiseBlock block{
          .inputs = inputs,
          .filter_rows = rows.count * runs_per_row_,
          .filters = operands.filters + rows.first * window.size[1] * channels * group_size_,
          .channels = channels,
          .group_size = group_size_,
          .input_step = depthwise_pixels * window.stride[1] * channels};
      for (Index x = place.x, next = 0; x < end; x = next) {
        // Blocks that touch no padding differ only by an offset, so one call makes them all.
        next = x >= inner_.first && x < inner_.end() ? std::min(end, inner_.end()) : x + 1;
        point_at_image(operands.input, place, x, rows, inputs);
        block.pixels = std::min(width, next * depthwise_pixels) - x * depthwise_pixels;
        block.destination = operands.destination.at(
            (place.image * height + place.y) * width + x * depthwise_pixels, 0);
        routine_(block);
        gemm_.activate_late(block.destination, block.pixels, channels);
      }
      done += end - place.x;
    }
  }

 private:
  Index block_count() const { return problem_.sizes.batch * product(blocks_); }

  // The blocks of a row whose inputs all lie in the image.
  Range inner_blocks() const {
    const Window& window = problem_.filter.window;
    const Index step = depthwise_pixels * window.stride[1];
    const Index reach = input_coordinate(window, 1, depthwise_pixels - 1, window.size[1] - 1);
    const Index first = divide_up(window.pad_begin[1], step);
    const Index end = divide_up(std::max<Index>(0, problem_.sizes.input[1] - reach), step);
    return {first, std::max<Index>(0, end - first)};
  }

  // The filter rows that lie in the image for output row `y`.
  Range rows_in_image(Index y) const {
    const Window& window = problem_.filter.window;
    const auto inside = [&](Index row) {
      return within(input_coordinate(window, 0, y, row), problem_.sizes.input[0]);
    };
    Range rows;
    while (rows.first < window.size[0] && !inside(rows.first)) ++rows.first;
    while (rows.end() < window.size[0] && inside(rows.end())) ++rows.count;
    return rows;
  }

  void point_at_image(const float* input, const Pixel& place, Index block, Range rows,
                      const float** inputs) const {
    const Window& window = problem_.filter.window;
    const auto [height, width] = problem_.sizes.input;
    const Index channels = problem_.filter.input_channels;
    for (Index row = rows.first; row < rows.end(); ++row) {
      const float* line =
          input +
          (place.image * height + input_coordinate(window, 0, place.y, row)) * width * channels;
      for (Index run = 0; run < runs_per_row_; ++run) {
        Index x = input_coordinate(window, 1, block * depthwise_pixels, run);
        for (Index column = 0; column < columns_; ++column, x += column_step_) {
          *inputs++ = within(x, width) ? line + x * channels : zeros_.data();
        }
      }
    }
  }

  ConvolutionProblem problem_;
  Index group_size_ = group_size(problem_.filter);
  std::vector<float> zeros_;
  std::array<Index, 2> blocks_;  // In an image, down and across.
  Range inner_ = inner_blocks();
  ImageRoutines::Depthwise routine_ = nullptr;
  Gemm gemm_;
  Index runs_per_row_ = 1, columns_ = depthwise_pixels, column_step_ = 1;
  Index tiles_ = 1;
};

KernelPointer make_depthwise(const ConvolutionProblem& problem, std::size_t workers) {
  return std::make_unique<DepthwiseConvolution>(problem, workers);
}

}  // namespace

bool has_narrow_groups(const FilterProblem& filter) {
  const Index size = group_size(filter);
  return filter.groups > 1 && filter.input_channels == filter.output_channels &&
         std::has_single_bit(static_cast<std::uint64_t>(size)) && size <= gemm_routines().lanes;
}

const ConvolutionAlgorithm depthwise_convolution{depthwise_filter_bytes, make_depthwise_packer,
                                                 make_depthwise};

}  // namespace headrace::kernels::cpu
