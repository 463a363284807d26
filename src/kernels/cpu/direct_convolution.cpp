// Convolution as a GEMM for each group, with a row for each output pixel. There is no im2col
// buffer: each row is a list of pointers into the image, one for each tap or each row of taps.

#include <utility>
#include <vector>

#include "kernels/cpu/convolution.hpp"
#include "kernels/cpu/gemm_tiling.hpp"
#include "kernels/cpu/packing.hpp"
#include "kernels/cpu/simd/merges.hpp"
#include "platform/instructions.hpp"

namespace headrace::kernels::cpu {
namespace {

// What a step of the depth takes of a row, in every format of filters.
constexpr Index step_bytes = 4;
// A sum of up to this many terms takes less time than a transpose of its result.
constexpr Index most_short_terms = 16;

// The taps that one segment covers. With few channels the loop over one tap is too short, but the
// taps of a filter row lie side by side in the image and can be read as one run.
Index taps_per_segment(const Gemm& gemm, const FilterProblem& filter) {
  const bool adjacent = filter.groups == 1 && filter.window.dilation[1] == 1;
  return adjacent && filter.input_channels < 64 * gemm.step().terms ? filter.window.size[1] : 1;
}

WeightMatrices matrices_of(const Gemm& gemm, const FilterProblem& filter) {
  const Index channels = filter.input_channels / filter.groups, taps = product(filter.window.size);
  return {.dtype = filter.dtype,
          .groups = filter.groups,
          .n = filter.output_channels / filter.groups,
          .channels = channels,
          .taps = taps,
          .run_taps = taps_per_segment(gemm, filter),
          .column_stride = filter.is_matrix ? 1 : channels * taps,
          .channel_stride = filter.is_matrix ? filter.output_channels : taps};
}

std::size_t direct_filter_bytes(const FilterProblem& filter) {
  const Gemm gemm(filter.format);
  const WeightMatrices matrices = matrices_of(gemm, filter);
  return is_integer(filter.dtype) ? QuadTrailer(gemm, matrices).safe_steps(filter.groups)
                                  : filter.groups * matrices.layout(gemm).bytes();
}

KernelPointer make_direct_packer(const FilterProblem& filter, std::size_t workers) {
  const Gemm gemm(filter.format);
  const WeightMatrices matrices = matrices_of(gemm, filter);
  if (filter.format.storage != DType::f32)
    return make_narrow_packer(matrices, filter.format, {0, matrices.n}, workers);
  const Panels layout = matrices.layout(gemm);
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

class DirectConvolution final : public TiledKernel {
 public:
  DirectConvolution(const ConvolutionProblem& problem, std::size_t workers)
      : gemm_(problem.filter.format),
        problem_(problem),
        matrices_(matrices_of(gemm_, problem.filter)),
        trailer_(gemm_, matrices_),
        element_(gemm_.step().a_bytes / gemm_.step().terms),
        pixel_bytes_(problem.filter.input_channels * element_),
        run_bytes_(matrices_.channels * matrices_.run_taps * element_),
        zeros_(problem.takes_bytes() ? 0 : run_bytes_ + step_bytes),
        tiling_(gemm_, shape(), workers) {}

  std::string_view name() const override {
    using enum Gemm::Use;
    if (problem_.filter.is_matrix)
      return gemm_.name(output_pixels(problem_.sizes) == 1 ? row : matrix);
    return gemm_.name(matrices_.taps == 1 ? pointwise : direct);
  }
  bool works_in_place() const override { return true; }
  std::size_t phase_count() const override { return tiling_.phase_count(); }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiling_.tile_count(); }
  std::size_t workspace_bytes() const override {
    const bool adds_up = problem_.takes_bytes() && phase_count() > 1;
    return adds_up ? output_pixels(problem_.sizes) * problem_.filter.output_channels *
                         sizeof(std::int32_t)
                   : 0;
  }

  void run_tile(std::size_t phase, std::size_t number, void* const* operands) const override {
    GemmTiling::Tile tile = tiling_.tile(phase, number);
    auto* rows = scratch<const void*>(Scratch::pointers, tile.rows.count * tile.segments.count);
    point_at_image(tile, operands, rows);
    if (problem_.takes_bytes()) return multiply_bytes(tile, rows, operands);
    if (step_bytes * tile.depth.end() > run_bytes_)
      clear_infinite_tails({rows, rows + tile.rows.count * tile.segments.count},
                           2 * tile.depth.count);
    if (problem_.planar_output) {
      const bool is_short = tile.product.layout.k <= most_short_terms && phase_count() == 1 &&
                            problem_.filter.format.storage == DType::f32;
      return is_short ? weigh_into_planes(tile, rows, operands)
                      : multiply_into_planes(tile, rows, operands);
    }
    run_tile_gemm(
        gemm_, tile, rows, operands[GemmSlots::weights],
        ConvolutionOperands(problem_, operands).destination.at(0, tile.matrix * matrices_.n));
  }

 private:
  // A tile's runs: where they start within their first pixel, and how long they are, in bytes. One
  // that does not lie wholly in its row of the image is copied, and completed with padding.
  struct Runs {
    Range bytes;
    const std::uint8_t* padding = nullptr;
    std::uint8_t* patches = nullptr;
  };

  const Window& window() const { return problem_.filter.window; }

  GemmTiling::Shape shape() const {
    const Index own_terms = matrices_.channels * std::min(matrices_.taps, product(window().stride));
    return {.matrices = problem_.filter.groups,
            .rows = output_pixels(problem_.sizes),
            .segments = matrices_.taps / matrices_.run_taps,
            .layout = matrices_.layout(gemm_),
            .own_steps = divide_up(own_terms, gemm_.step().terms)};
  }

  // The tile's output channels, counted within its group.
  static Range columns_of(const GemmTiling::Tile& tile) {
    const Panels& layout = tile.product.layout;
    const Index first = tile.product.panels.first * layout.width;
    return {first, std::min(layout.n, tile.product.panels.end() * layout.width) - first};
  }

  // Calls `visit(rows of the tile, their first output)` for each image of a planar output.
  template <class Visit>
  void for_each_image(const GemmTiling::Tile& tile, void* const* operands,
                      const Visit& visit) const {
    const Index pixels = product(problem_.sizes.output);
    float* const planes = static_cast<float*>(operands[GemmSlots::output]) +
                          (tile.matrix * matrices_.n + columns_of(tile).first) * pixels;
    for (Index row = tile.rows.first, count = 0; row < tile.rows.end(); row += count) {
      count = std::min(pixels - row % pixels, tile.rows.end() - row);
      visit(Range{row - tile.rows.first, count},
            planes + row / pixels * problem_.filter.output_channels * pixels + row % pixels);
    }
  }

  // The tile's sums go through a buffer, and so do those of the phases before.
  void multiply_into_planes(const GemmTiling::Tile& tile, const void* const* rows,
                            void* const* operands) const {
    const Range columns = columns_of(tile);
    const Index pixels = product(problem_.sizes.output);
    Destination destination =
        ConvolutionOperands(problem_, operands).destination.at(0, tile.matrix * matrices_.n);
    // Its rows are an odd number of cache lines apart, and the GEMM counts columns from 0.
    const Index stride = destination.stride = round_up(columns.count, max_lanes) | max_lanes;
    destination.data = scratch<float>(Scratch::result, columns.first + tile.rows.count * stride);
    float* const sums = destination.data + columns.first;
    if (!tile.first_phase) {
      for_each_image(tile, operands, [&](Range part, const float* plane) {
        gemm_.copier().copy(plane, {1, pixels}, sums + part.first * stride, {stride, 1}, part.count,
                            columns.count);
      });
    }
    GemmTiling::Tile buffered = tile;
    buffered.rows.first = 0;
    run_tile_gemm(gemm_, buffered, rows, operands[GemmSlots::weights], destination);
    for_each_image(tile, operands, [&](Range part, float* plane) {
      constexpr Index streams = 8;  // The processor follows only a few.
      for (Index column = 0; column < columns.count; column += streams) {
        gemm_.copier().copy(sums + part.first * stride + column, {1, stride},
                            plane + column * pixels, {pixels, 1},
                            std::min(streams, columns.count - column), part.count);
      }
    });
  }

  // Transposes the inputs instead, and makes each channel with its pixels in the lanes.
  void weigh_into_planes(const GemmTiling::Tile& tile, const void* const* rows,
                         void* const* operands) const {
    const Panels& layout = tile.product.layout;
    const ConvolutionOperands floats(problem_, operands);
    const Range columns = columns_of(tile);
    const Index pixels = product(problem_.sizes.output), depth = tile.depth.count;
    const Index pitch = round_up(tile.rows.count, max_lanes);
    auto* const patches = scratch<float>(Scratch::result, layout.k * pitch);
    std::array<const void*, most_short_terms> terms{};
    std::array<float, most_short_terms> weights{};
    for_each_image(tile, operands, [&](Range part, float* plane) {
      for (Index term = 0; term < layout.k; ++term) {
        const void* const* const runs = rows + term / depth * tile.rows.count + part.first;
        float* const values = patches + term * pitch;
        for (Index i = 0, step = term % depth; i < part.count; ++i)
          values[i] = static_cast<const float*>(runs[i])[step];
        terms[term] = values;
      }
      Destination destination = floats.destination;
      for (Index column = columns.first; column < columns.end(); ++column, plane += pixels) {
        const Index panel = quotient(column, layout.width), stride = layout.stride(panel);
        const float* const filter = floats.filters + tile.matrix * layout.size() +
                                    layout.offset(panel, 0) + column - panel * layout.width;
        for (Index term = 0; term < layout.k; ++term) weights[term] = filter[term * stride];
        // The processor does not foresee the jump to the next plane.
        for (Index i = 0; i < part.count; i += max_lanes) platform::prefetch(plane + pixels + i);
        const float* const bias = floats.destination.bias;
        merges_->float_rows({Merge::weigh, terms.data(), layout.k, weights.data(),
                             bias != nullptr ? bias[tile.matrix * matrices_.n + column] : 0},
                            part.count, plane);
        if (destination.activation == Epilogue::Activation::none) continue;
        destination.data = plane;
        destination.bias = nullptr;
        gemm_.routines().finish(plane, 0, 1, part.count, destination);
      }
    });
  }

  void multiply_bytes(GemmTiling::Tile& tile, const void* const* rows,
                      void* const* operands) const {
    const auto* const packed = static_cast<const char*>(operands[GemmSlots::weights]);
    IntegerDestination destination =
        integer_destination(problem_, *bytes_, gemm_.routines().finish, operands, tile.rows.first);
    destination.column_sums = reinterpret_cast<const std::int32_t*>(packed + trailer_.column_sums);
    destination.input_weight += gemm_.kernel().input_offset;
    destination.first_phase = tile.first_phase;
    destination.last_phase = tile.last_phase;
    if (phase_count() > 1) {
      destination.partial = static_cast<std::int32_t*>(operands[IntegerSlots::workspace]) +
                            tile.rows.first * problem_.filter.output_channels;
    }
    if (destination.shifts != nullptr) {
      // The last step of a run may reach past it. Its weights there are 0, but no shift is.
      const Index count =
          std::min(step_bytes * tile.depth.count, run_bytes_ - step_bytes * tile.depth.first);
      auto* const sums = scratch<std::int32_t>(Scratch::sums, tile.rows.count);
      std::fill_n(sums, tile.rows.count, -input_zero(operands) * count * tile.segments.count);
      for (Index segment = 0; segment < tile.segments.count; ++segment)
        bytes_->add_rows(rows + segment * tile.rows.count, tile.rows.count, count, sums);
      destination.row_sums = sums;
    }
    if (gemm_.kernel().find_safe != nullptr)
      tile.product.safe =
          reinterpret_cast<const SafeSteps*>(packed + trailer_.safe_steps(tile.matrix));
    tile.product.integers = &destination;
    tile.product.first_column = tile.matrix * matrices_.n;
    run_tile_gemm(gemm_, tile, rows, packed, {});

    const auto* const table = static_cast<const std::uint8_t*>(operands[IntegerSlots::table]);
    if (table == nullptr || !tile.last_phase) return;
    const auto [first, columns] = columns_of(tile);
    const Index stride = problem_.filter.output_channels;
    const Index lines = columns == stride ? 1 : tile.rows.count;
    auto* bytes = static_cast<std::uint8_t*>(destination.data) + tile.product.first_column + first;
    for (Index line = 0; line < lines; ++line, bytes += stride)
      bytes_->look_up(table, bytes, columns * tile.rows.count / lines, bytes);
  }

  // An odd run of bf16 ends in a value from outside its window. That meets a weight of 0, which is
  // enough unless it is infinite or NaN.
  static void clear_infinite_tails(std::span<const void*> runs, Index length) {
    constexpr std::uint16_t exponent = 0x7F80;
    auto* copy = scratch<std::uint16_t>(Scratch::sums, std::ssize(runs) * length);
    for (const void*& run : runs) {
      const auto* const values = static_cast<const std::uint16_t*>(run);
      if ((values[length - 1] & exponent) != exponent) continue;
      *std::copy_n(values, length - 1, copy) = 0;
      run = std::exchange(copy, copy + length);
    }
  }

  // Fills in [segment, row] for a tile, one row of the output image at a time.
  void point_at_image(const GemmTiling::Tile& tile, void* const* operands,
                      const void** rows) const {
    const auto [height, width] = problem_.sizes.input;
    const Index segments = tile.segments.count, run_taps = matrices_.run_taps;
    Runs runs{
        {tile.matrix * run_bytes_ + step_bytes * tile.depth.first, step_bytes * tile.depth.count},
        zeros_.data()};
    if (run_taps > 1 || run_bytes_ % step_bytes != 0)
      runs.patches =
          scratch<std::uint8_t>(Scratch::left, tile.rows.count * segments * runs.bytes.count);
    if (problem_.takes_bytes()) {
      auto* const padding = scratch<std::uint8_t>(Scratch::right, runs.bytes.count);
      std::fill_n(padding, runs.bytes.count, input_zero(operands));
      runs.padding = padding;
    }
    const auto* const input = static_cast<const std::uint8_t*>(operands[GemmSlots::input]);
    const Index first_tap = tile.segments.first * run_taps;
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
          point_at_line(input + (pixel.image * height + y) * width * pixel_bytes_,
                        input_coordinate(window(), 1, pixel.x, column), entries, runs);
        } else {
          std::ranges::fill(entries, runs.padding);
        }
        column += run_taps;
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
  void point_at_line(const std::uint8_t* line, Index x, std::span<const void*> entries,
                     Runs& runs) const {
    const Index line_bytes = problem_.sizes.input[1] * pixel_bytes_, length = runs.bytes.count;
    const Index origin = x * pixel_bytes_ + runs.bytes.first,
                stride = window().stride[1] * pixel_bytes_;
    const auto padded = [&](Index start) -> const void* {
      const Index first = std::max<Index>(start, 0), end = std::min(start + length, line_bytes);
      if (first >= end) return runs.padding;
      std::uint8_t* patch = std::exchange(runs.patches, runs.patches + length);
      std::fill_n(patch, length, runs.padding[0]);
      std::copy(line + first, line + end, patch + (first - start));
      return patch;
    };
    Index first = 0, end = std::ssize(entries);
    for (; first < end && origin + first * stride < 0; ++first)
      entries[first] = padded(origin + first * stride);
    for (; first < end && origin + (end - 1) * stride + length > line_bytes; --end)
      entries[end - 1] = padded(origin + (end - 1) * stride);
    for (Index i = first; i < end; ++i) entries[i] = line + (origin + i * stride);
  }

  Gemm gemm_;
  const ByteRoutines* bytes_ = &byte_routines();
  const MergeRoutines* merges_ = &merge_routines();
  ConvolutionProblem problem_;
  WeightMatrices matrices_;
  QuadTrailer trailer_;
  Index element_, pixel_bytes_, run_bytes_;
  std::vector<std::uint8_t> zeros_;
  GemmTiling tiling_;
};

KernelPointer make_direct(const ConvolutionProblem& problem, std::size_t workers) {
  auto kernel = std::make_unique<DirectConvolution>(problem, workers);
  if (problem.filter.format.layout != WeightFormat::Layout::pairs) return kernel;
  const Index count =
      problem.sizes.batch * product(problem.sizes.input) * problem.filter.input_channels;
  return after_prologue(make_input_prologue(problem.filter.format, {{}, {{}}}, count, workers),
                        std::move(kernel));
}

}  // namespace

const ConvolutionAlgorithm direct_convolution{direct_filter_bytes, make_direct_packer, make_direct};

}  // namespace headrace::kernels::cpu
