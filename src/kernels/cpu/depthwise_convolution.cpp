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
  return weight_count(filter) * size_of(filter.format.storage);
}

KernelPointer make_depthwise_packer(const FilterProblem& filter, std::size_t workers) {
  if (is_floating(filter.dtype)) {
    ElementwiseProblem packing = filter_packing(filter);
    if (is_half(filter.dtype)) packing.instructions = {{ScalarOp::cast, DType::f32}};
    return make_kernel(packing, workers);
  }
  const Index taps = product(filter.window.size), channels = filter.output_channels;
  const int middle = filter.dtype == DType::u8 ? 128 : 0;
  return make_loop("pack filters", taps, count_tiles(taps, 8 * channels, tile_bytes, workers),
                   [=](Range range, void* const* operands) {
                     const auto* from =
                         static_cast<const std::uint8_t*>(operands[PackSlots::weights]);
                     auto* to = static_cast<std::uint8_t*>(operands[PackSlots::packed]);
                     for (Index tap = range.first; tap < range.end(); ++tap) {
                       for (Index i = 0; i < channels; ++i)
                         to[tap * channels + i] = from[i * taps + tap] ^ middle;
                     }
                   });
}

class DepthwiseConvolution final : public TiledKernel {
 public:
  DepthwiseConvolution(const ConvolutionProblem& problem, std::size_t workers)
      : problem_(problem),
        zeros_(problem.filter.input_channels),
        blocks_{problem.sizes.output[0], divide_up(problem.sizes.output[1], depthwise_pixels)} {
    const Window& window = problem.filter.window;
    const auto find = [&](Index width, Index stride) {
      return problem.takes_bytes() ? images_->find_byte_depthwise(width, stride)
                                   : images_->find_depthwise(width, stride, group_size_ > 1);
    };
    if (window.dilation[1] == 1) routine_ = find(window.size[1], window.stride[1]);
    const Index routine_stride = routine_ ? window.stride[1] : 1;
    if (routine_) {
      columns_ = (depthwise_pixels - 1) * window.stride[1] + window.size[1];
    } else {
      // Each tap counts as a filter row of width 1, with its own input for each pixel.
      routine_ = find(1, 1);
      runs_per_row_ = window.size[1];
      column_step_ = window.stride[1];
    }
    if (problem.requantization.result == DType::u8 && !problem.epilogue.residual)
      quads_ = quad_depthwise(run_taps(), routine_stride);
    // An output costs its traffic, and about a quarter of a byte for each product.
    const Index outputs = depthwise_pixels * round_up(problem.filter.input_channels, max_lanes);
    const Index run_gemms = run_taps() * group_size_;
    const Index fitting = 4 * longest_whole_tile * tile_bytes / (outputs * run_gemms);
    if (!problem.takes_bytes()) phases_ = divide_up(run_count(), std::max<Index>(1, fitting));
    const Index output_cost = output_bytes(problem) +
                              input_bytes(problem) * std::min(product(window.stride), tile_bytes) +
                              divide_up(run_count(), phases_) * run_gemms / 4;
    tiles_ = count_tiles(block_count(), outputs * output_cost, tile_bytes, workers);
  }

  std::string_view name() const override {
    if (problem_.takes_bytes()) return "int8 depthwise convolution";
    return group_size_ == 1 ? "depthwise convolution" : "narrow-group convolution";
  }
  bool works_in_place() const override { return true; }
  std::size_t phase_count() const override { return phases_; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const Range range = even_part(block_count(), tiles_, static_cast<Index>(tile));
    if (problem_.takes_bytes()) return convolve_bytes(range, operands);
    const ConvolutionOperands floats(problem_, operands);
    const Index channels = problem_.filter.input_channels;
    const Range phase_runs = even_part(run_count(), phases_, static_cast<Index>(phase));
    const Destination destination =
        for_partial_sum(floats.destination, phase == 0, phase_runs.end() == run_count());
    for_each_stretch(
        range, blocks_[1], floats.input, zeros_.data(),
        [&](Index y) { return runs_in_image(y, phase_runs); },
        [&](DepthwiseBlock& block, Range runs, Index first_pixel) {
          block.filters = floats.filters + runs.first * run_taps() * channels * group_size_;
          block.destination = destination.at(first_pixel, 0);
          routine_(block);
          gemm_.activate_late(block.destination, block.pixels, channels);
        });
  }

 private:
  // The padding is the input's zero point, so rows outside the image count too.
  void convolve_bytes(Range range, void* const* operands) const {
    constexpr Index most_sums = 4096;  // They stay in the first-level cache.
    const Index channels = problem_.filter.input_channels,
                taps = product(problem_.filter.window.size);
    const Index stride = round_up(channels, gemm_.routines().lanes);
    // A pointer to the padding moves on from block to block, like those into the image.
    const Index most_blocks =
        divide_up(most_sums, std::max(depthwise_pixels * stride, input_step() / 2));
    const Index padding_bytes = channels + (most_blocks - 1) * input_step();
    auto* const padding = scratch<std::uint8_t>(Scratch::right, padding_bytes);
    std::fill_n(padding, padding_bytes, input_zero(operands));
    IntegerDestination destination =
        integer_destination(problem_, *bytes_, gemm_.routines().finish, operands, 0);
    const auto* const packed = static_cast<const std::int8_t*>(operands[GemmSlots::weights]);
    const auto* const table = static_cast<const std::uint8_t*>(operands[IntegerSlots::table]);
    auto* const filters = scratch<std::int32_t>(
        Scratch::left, std::max((taps + 1) * stride,
                                QuadDepthwise::prepared_size(run_count(), run_taps(), channels)));
    auto* const sums =
        scratch<std::int32_t>(Scratch::sums, most_blocks * depthwise_pixels * stride);
    const bool in_quads =
        quads_.run != nullptr && destination.shifts == nullptr &&
        quads_.prepare(packed, destination, run_count(), run_taps(), channels, filters);
    if (!in_quads) {
      images_->widen_filters(packed, destination.shifts, taps, channels, filters,
                             filters + taps * stride);
      destination.column_sums = filters + taps * stride;
    }
    for_each_stretch(
        range, most_blocks, operands[GemmSlots::input], padding,
        [&](Index /*y*/) { return Range{0, run_count()}; },
        [&](DepthwiseBlock& block, Range /*runs*/, Index first_pixel) {
          block.filters = filters;
          block.sums = sums;
          block.bytes = static_cast<std::uint8_t*>(destination.data) + first_pixel * channels;
          block.rounding = destination.rule.first;
          (in_quads ? quads_.run : routine_)(block);
          if (!in_quads)
            destination.finish({sums, stride, block.pixels, channels, first_pixel, 0}, destination);
          if (table != nullptr)
            bytes_->look_up(table, block.bytes, block.pixels * channels, block.bytes);
        });
  }

  // Calls `make(block, runs, first output pixel)` for stretches of up to `most` blocks in a row.
  template <class RunsOfRow, class Make>
  void for_each_stretch(Range range, Index most, const void* input, const void* padding,
                        const RunsOfRow& runs_of, const Make& make) const {
    const auto [height, width] = problem_.sizes.output;
    for (Index done = 0; done < range.count;) {
      const Pixel place(range.first + done, blocks_);
      const Range runs = runs_of(place.y);
      auto* inputs = scratch<const void*>(Scratch::pointers, runs.count * columns_);
      const Index end = std::min(blocks_[1], place.x + range.count - done);
      DepthwiseBlock block{.inputs = inputs,
                           .filter_rows = runs.count,
                           .channels = problem_.filter.input_channels,
                           .group_size = group_size_,
                           .input_step = input_step()};
      for (Index x = place.x, next = 0; x < end; x = next) {
        // Blocks that touch no padding at the sides differ only by an offset, so one call makes
        // them all.
        next =
            x >= inner_.first && x < inner_.end() ? std::min({end, inner_.end(), x + most}) : x + 1;
        point_at_image(input, padding, place, x, runs, inputs);
        block.pixels = std::min(width, next * depthwise_pixels) - x * depthwise_pixels;
        make(block, runs, (place.image * height + place.y) * width + x * depthwise_pixels);
      }
      done += end - place.x;
    }
  }

  // From one inner block to the next. Where there is no next, the stride may be huge.
  Index input_step() const {
    return inner_.count > 1 ? depthwise_pixels * problem_.filter.window.stride[1] *
                                  problem_.filter.input_channels
                            : 0;
  }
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

  void point_at_image(const void* input, const void* padding, const Pixel& place, Index block,
                      Range runs, const void** inputs) const {
    const Window& window = problem_.filter.window;
    const auto [height, width] = problem_.sizes.input;
    const Index pixel_bytes = problem_.filter.input_channels * input_bytes(problem_);
    for (Index run = runs.first; run < runs.end(); ++run) {
      const Index row = runs_per_row_ == 1 ? run : quotient(run, runs_per_row_);
      const Index y = input_coordinate(window, 0, place.y, row),
                  usable = within(y, height) ? width : 0;
      const Index line = (place.image * height + y) * width;
      Index x = input_coordinate(window, 1, block * depthwise_pixels, run - row * runs_per_row_);
      for (Index column = 0; column < columns_; ++column, x += column_step_)
        *inputs++ = within(x, usable) ? static_cast<const char*>(input) + (line + x) * pixel_bytes
                                      : padding;
    }
  }

  ConvolutionProblem problem_;
  Index group_size_ = group_size(problem_.filter);
  std::vector<float> zeros_;
  std::array<Index, 2> blocks_;  // In an image, down and across.
  Range inner_ = inner_blocks();
  ImageRoutines::Depthwise routine_ = nullptr;
  QuadDepthwise quads_;
  Gemm gemm_;
  const ImageRoutines* images_ = &image_routines();
  const ByteRoutines* bytes_ = &byte_routines();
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
  // Sums of bytes have one phase, so there that goes for all taps together.
  if (is_integer(filter.dtype) &&
      (size != 1 || round_up(filter.output_channels, 4 * max_lanes) * product(filter.window.size) >
                        4 * most_weights_per_tap))
    return false;
  return filter.groups > 1 && filter.output_channels * size <= most_weights_per_tap &&
         filter.input_channels == filter.output_channels &&
         std::has_single_bit(static_cast<std::uint64_t>(size)) && size <= gemm_routines().lanes;
}

const ConvolutionAlgorithm depthwise_convolution{depthwise_filter_bytes, make_depthwise_packer,
                                                 make_depthwise};

}  // namespace headrace::kernels::cpu
