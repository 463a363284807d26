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

class DepthwiseConvolution final : public TiledKernel {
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
    const Index outputs = depthwise_pixels * round_up(problem.filter.input_channels, max_lanes);
    const Index run_gemms = run_taps() * group_size_;
    const Index fitting = 4 * longest_whole_tile * tile_bytes / (outputs * run_gemms);
    phases_ = divide_up(run_count(), std::max<Index>(1, fitting));
    const Index output_cost =
        4 + 4 * product(window.stride) + divide_up(run_count(), phases_) * run_gemms / 4;
    tiles_ = count_tiles(block_count(), outputs * output_cost, tile_bytes, workers);
  }

  std::string_view name() const override {
    return group_size_ == 1 ? "depthwise convolution" : "narrow-group convolution";
  }
  bool works_in_place() const override { return true; }
  std::size_t phase_count() const override { return phases_; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* pointers) const override {
    const ConvolutionOperands operands(problem_, pointers);
    const auto [height, width] = problem_.sizes.output;
    const Range range = even_part(block_count(), tiles_, static_cast<Index>(tile));
    const Window& window = problem_.filter.window;
    const Index channels = problem_.filter.input_channels;
    const Range phase_runs = even_part(run_count(), phases_, static_cast<Index>(phase));
    const Destination destination =
        for_partial_sum(operands.destination, phase == 0, phase_runs.end() == run_count());
    auto* inputs = scratch<const float*>(Scratch::pointers, phase_runs.count * columns_);
    for (Index done = 0; done < range.count;) {
      const Pixel place(range.first + done, blocks_);
      const Range runs = runs_in_image(place.y, phase_runs);
      const Index end = std::min(blocks_[1], place.x + range.count - done);
      DepthwiseBlock block{
          .inputs = inputs,
          .filter_rows = runs.count,
          .filters = operands.filters + runs.first * run_taps() * channels * group_size_,
          .channels = channels,
          .group_size = group_size_,
          .input_step = depthwise_pixels * window.stride[1] * channels};
      for (Index x = place.x, next = 0; x < end; x = next) {
        // Blocks that touch no padding differ only by an offset, so one call makes them all.
        next = x >= inner_.first && x < inner_.end() ? std::min(end, inner_.end()) : x + 1;
        point_at_image(operands.input, place, x, runs, inputs);
        block.pixels = std::min(width, next * depthwise_pixels) - x * depthwise_pixels;
        block.destination =
            destination.at((place.image * height + place.y) * width + x * depthwise_pixels, 0);
        routine_(block);
        gemm_.activate_late(block.destination, block.pixels, channels);
      }
      done += end - place.x;
    }
  }

 private:
  Index block_count() const { return problem_.sizes.batch * product(blocks_); }
  // A run is the taps that the routine takes as one filter row. Each phase adds some to the output.
  Index run_count() const { return problem_.filter.window.size[0] * runs_per_row_; }
  Index run_taps() const { return runs_per_row_ == 1 ? problem_.filter.window.size[1] : 1; }

  // The blocks of a row whose inputs all lie in the image.
  Range inner_blocks() const {
    const Window& window = problem_.filter.window;
    const Index step = depthwise_pixels * window.stride[1];
    const Index reach = input_coordinate(window, 1, depthwise_pixels - 1, window.size[1] - 1);
    const Index first = divide_up(window.pad_begin[1], step);
    const Index end = divide_up(std::max<Index>(0, problem_.sizes.input[1] - reach), step);
    return {first, std::max<Index>(0, end - first)};
  }

  // Those of `runs` whose filter rows lie in the image for output row `y`.
  Range runs_in_image(Index y, Range runs) const {
    const Window& window = problem_.filter.window;
    const auto first_run_from = [&](Index image_row) {
      const Index distance = std::max<Index>(0, image_row - input_coordinate(window, 0, y, 0));
      return std::clamp(divide_up(distance, window.dilation[0]) * runs_per_row_, runs.first,
                        runs.end());
    };
    const Index first = first_run_from(0);
    return {first, first_run_from(problem_.sizes.input[0]) - first};
  }

  void point_at_image(const float* input, const Pixel& place, Index block, Range runs,
                      const float** inputs) const {
    const Window& window = problem_.filter.window;
    const auto [height, width] = problem_.sizes.input;
    const Index channels = problem_.filter.input_channels;
    for (Index run = runs.first; run < runs.end(); ++run) {
      const Index row = runs_per_row_ == 1 ? run : quotient(run, runs_per_row_);
      const float* line =
          input +
          (place.image * height + input_coordinate(window, 0, place.y, row)) * width * channels;
      Index x = input_coordinate(window, 1, block * depthwise_pixels, run - row * runs_per_row_);
      for (Index column = 0; column < columns_; ++column, x += column_step_)
        *inputs++ = within(x, width) ? line + x * channels : zeros_.data();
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
  Index phases_ = 1, tiles_ = 1;
};

KernelPointer make_depthwise(const ConvolutionProblem& problem, std::size_t workers) {
  return std::make_unique<DepthwiseConvolution>(problem, workers);
}

}  // namespace

bool has_narrow_groups(const FilterProblem& filter) {
  // A tile takes all the channels of a few pixels, so with more it would be too long.
  constexpr Index most_weights_per_tap = 65'536;
  const Index size = group_size(filter);
  return filter.groups > 1 && filter.output_channels * size <= most_weights_per_tap &&
         filter.input_channels == filter.output_channels &&
         std::has_single_bit(static_cast<std::uint64_t>(size)) && size <= gemm_routines().lanes;
}

const ConvolutionAlgorithm depthwise_convolution{depthwise_filter_bytes, make_depthwise_packer,
                                                 make_depthwise};

}  // namespace headrace::kernels::cpu
