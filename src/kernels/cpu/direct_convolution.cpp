// Convolution as a GEMM for each group, with a row for each output pixel. There is no im2col
// buffer: each row is a list of pointers into the image, one for each tap or each row of taps.

#include <utility>
#include <vector>

#include "kernels/cpu/convolution.hpp"
#include "kernels/cpu/gemm_tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// The rows of the packed matrix are ordered by tap, then by input channel.
Panels layout_of(const Gemm& gemm, const FilterProblem& filter) {
  return gemm.layout(filter.input_channels / filter.groups * product(filter.window.size),
                     filter.output_channels / filter.groups);
}

std::size_t direct_filter_bytes(const FilterProblem& filter) {
  return filter.groups * layout_of(Gemm(), filter).size() * sizeof(float);
}

KernelPointer make_direct_packer(const FilterProblem& filter, std::size_t workers) {
  const Gemm gemm;
  const Panels layout = layout_of(gemm, filter);
  const Index taps = product(filter.window.size), depth = filter.input_channels / filter.groups;
  // A block is whole channels, or part of one, and stays in the first-level cache.
  const Index block_channels = divide_up(64, taps), block_taps = std::min<Index>(taps, 128);
  const Index channel_blocks = divide_up(depth, block_channels);
  const Index tap_blocks = divide_up(taps, block_taps);
  const Index count = filter.groups * layout.count() * channel_blocks * tap_blocks;
  const Index block_floats = block_channels * block_taps * layout.width;
  return make_loop(
      "pack filters", count, count_tiles(count, 8 * block_floats, tile_bytes, workers),
      [=](Range blocks, void* const* operands) {
        auto* transposed = scratch<float>(Scratch::block, block_floats);
        for (Index number = blocks.first; number < blocks.end(); ++number) {
          const Range part = fixed_part(taps, block_taps, number % tap_blocks);
          const Index block = number / tap_blocks;
          const Range channels = fixed_part(depth, block_channels, block % channel_blocks);
          const Index panel = block / channel_blocks % layout.count();
          const Index group = block / channel_blocks / layout.count();
          const Range columns = layout.columns(panel);
          const Index stride = layout.stride(panel);
          const MatrixView filters{static_cast<const float*>(operands[PackSlots::weights]),
                                   {1, layout.k}};
          gemm.pack(
              filters.at(channels.first * taps + part.first, group * layout.n + columns.first),
              channels.count * part.count, columns.count, transposed);
          float* packed = static_cast<float*>(operands[PackSlots::packed]) + group * layout.size();
          for (Index tap = part.first; tap < part.end(); ++tap) {
            gemm.copier().copy(transposed + (tap - part.first) * stride, {taps * stride, 1},
                               packed + layout.offset(panel, tap * depth + channels.first),
                               {stride, 1}, channels.count, stride);
          }
        }
      });
}

// The taps that one segment covers. With few channels the loop over one tap is too short, but the
// taps of a filter row lie side by side in the image and can be read as one run.
Index taps_per_segment(const FilterProblem& filter) {
  const bool adjacent = filter.groups == 1 && filter.window.dilation[1] == 1;
  return adjacent && filter.input_channels < 64 ? filter.window.size[1] : 1;
}

class DirectConvolution final : public TiledKernel {
 public:
  DirectConvolution(const ConvolutionProblem& problem, std::size_t workers)
      : problem_(problem),
        depth_(problem.filter.input_channels / problem.filter.groups),
        run_taps_(taps_per_segment(problem.filter)),
        zeros_(depth_ * run_taps_ + 1),
        tiling_(gemm_, shape(), workers) {}

  std::string_view name() const override {
    return product(window().size) == 1 ? "pointwise convolution" : "direct convolution";
  }
  bool works_in_place() const override { return true; }
  std::size_t phase_count() const override { return tiling_.phase_count(); }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiling_.tile_count(); }

  void run_tile(std::size_t phase, std::size_t number, void* const* pointers) const override {
    const ConvolutionOperands operands(problem_, pointers);
    GemmTiling::Tile tile = tiling_.tile(phase, number);
    auto* rows = scratch<const float*>(Scratch::pointers, tile.rows.count * tile.segments.count);
    point_at_image(tile, operands.input + tile.matrix * depth_, rows);
    run_tile_gemm(gemm_, tile, rows, operands.filters,
                  operands.destination.at(0, tile.matrix * tile.product.layout.n));
  }

 private:
  const Window& window() const { return problem_.filter.window; }

  GemmTiling::Shape shape() const {
    const Index taps = product(window().size);
    return {.matrices = problem_.filter.groups,
            .rows = output_pixels(problem_.sizes),
            .segments = taps / run_taps_,
            .layout = layout_of(gemm_, problem_.filter),
            .row_floats = depth_ * std::min(taps, product(window().stride))};
  }

  // Fills in [segment, row] for a tile, one row of the output image at a time.
  void point_at_image(const GemmTiling::Tile& tile, const float* input, const float** rows) const {
    const auto [height, width] = problem_.sizes.input;
    const Index segments = tile.segments.count, run = tile.depth.count;
    float* patches =
        run_taps_ > 1 ? scratch<float>(Scratch::left, tile.rows.count * segments * run) : nullptr;
    const Index first_tap = tile.segments.first * run_taps_;
    const Index first_row = first_tap / window().size[1],
                first_column = first_tap % window().size[1];
    Pixel pixel(tile.rows.first, problem_.sizes.output);
    for (Index done = 0; done < tile.rows.count;) {
      const Index count = std::min(tile.rows.count - done, problem_.sizes.output[1] - pixel.x);
      for (Index segment = 0, row = first_row, column = first_column; segment < segments;
           ++segment) {
        const Index y = input_coordinate(window(), 0, pixel.y, row);
        const std::span entries(rows + segment * tile.rows.count + done, count);
        if (within(y, height)) {
          point_at_line(input + (pixel.image * height + y) * width * problem_.filter.input_channels,
                        input_coordinate(window(), 1, pixel.x, column), tile.depth, entries,
                        patches);
        } else {
          std::ranges::fill(entries, zeros_.data());
        }
        column += run_taps_;
        if (column == window().size[1]) {
          column = 0;
          ++row;
        }
      }
      done += count;
      pixel.x += count - 1;
      pixel.advance(problem_.sizes.output);
    }
  }

  // Points at the runs of one image row that start at column `x` and at each stride after it.
  void point_at_line(const float* line, Index x, Range depth, std::span<const float*> entries,
                     float*& patches) const {
    const Index channels = problem_.filter.input_channels, stride = window().stride[1];
    const Index width = problem_.sizes.input[1];
    // A run that is partly in the padding is copied and completed with zeros.
    const auto padded = [&](Index column) -> const float* {
      if (column + run_taps_ <= 0 || column >= width) return zeros_.data();
      const Index start = column * channels + depth.first;
      const Index first = std::max<Index>(start, 0);
      const Index end = std::min(start + depth.count, width * channels);
      float* patch = std::exchange(patches, patches + depth.count);
      std::fill_n(patch, depth.count, 0.0F);
      if (first < end) std::copy(line + first, line + end, patch + (first - start));
      return patch;
    };
    Index first = 0, end = std::ssize(entries);
    for (; first < end && x + first * stride < 0; ++first)
      entries[first] = padded(x + first * stride);
    for (; first < end && x + (end - 1) * stride + run_taps_ > width; --end) {
      entries[end - 1] = padded(x + (end - 1) * stride);
    }
    for (Index i = first; i < end; ++i)
      entries[i] = line + (x + i * stride) * channels + depth.first;
  }

  Gemm gemm_;
  ConvolutionProblem problem_;
  Index depth_, run_taps_;
  std::vector<float> zeros_;
  GemmTiling tiling_;
};

KernelPointer make_direct(const ConvolutionProblem& problem, std::size_t workers) {
  return std::make_unique<DirectConvolution>(problem, workers);
}

}  // namespace

const ConvolutionAlgorithm direct_convolution{direct_filter_bytes, make_direct_packer, make_direct};

}  // namespace headrace::kernels::cpu
