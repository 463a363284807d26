// Convolution with pixels in the lanes, for groups with too few outputs to fill a vector. A block
// of the image is copied with its padding, one plane for each channel and each phase of the
// strides. Every tap then reads one run of a plane, for all the rows of the block at once. The sums
// between two rows are thrown away.

#include <numeric>

#include "kernels/cpu/convolution.hpp"
#include "kernels/cpu/simd/merges.hpp"

namespace headrace::kernels::cpu {
namespace {

// The floats that a block may take for one channel, and for the sums.
constexpr Index most_plane_floats = 16'384;

/// One axis of a window. Tap t reads phase `t % count`, `shift(t)` places after its output.
struct StridePhases {
  StridePhases(const Window& window, int axis)
      : stride(window.stride[axis]),
        dilation(window.dilation[axis]),
        count(std::min(window.size[axis], stride / std::gcd(stride, dilation))),
        halo(shift(window.size[axis] - 1)) {}

  Index shift(Index tap) const { return tap * dilation / stride; }
  Index offset(Index phase) const { return phase * dilation % stride; }

  Index stride, dilation, count, halo;
};

std::size_t planar_filter_bytes(const FilterProblem& filter) {
  return weight_count(filter) * sizeof(float);
}

KernelPointer make_planar_packer(const FilterProblem& filter, std::size_t workers) {
  return make_kernel(ElementwiseProblem::dense_copy(weight_count(filter), filter.dtype, DType::f32),
                     workers);
}

class PlanarConvolution final : public TiledKernel {
 public:
  PlanarConvolution(const ConvolutionProblem& problem, std::size_t workers) : problem_(problem) {
    // With one load for each multiply-add, it runs at half the speed of a GEMM.
    const Index limit = gemm_.tile_limit() / 2;
    const Index staged = phase_count_ * (1 + phases_[0].halo / least_rows());  // For each pixel.
    const Index pixel_work = inputs_ * (outputs_ * taps_ + staging_cost * staged);
    // Channels that come last are transposed, which takes a cache line of them at once.
    const Index least_channels = problem.planar_input ? 1 : max_lanes;
    const Index least_groups = std::min(divide_up(least_channels, inputs_), problem.filter.groups);
    choose_block(std::min({limit / (least_groups * pixel_work), most_plane_floats / outputs_,
                           most_plane_floats / staged, Index{problem.planar_input ? 2048 : 512}}));
    const Index fitting = std::max(least_channels, caches().level1 / 8 / channel_floats());
    chunk_ = std::min(fitting, inputs_);
    const Index work = run_length(block_[0], block_[1]) * pixel_work;
    groups_ =
        std::clamp<Index>(std::min(fitting / inputs_, limit / work), 1, problem.filter.groups);
    items_ = problem.sizes.batch * blocks_[0] * blocks_[1] * group_blocks();
    tiles_ = count_tiles(items_, groups_ * work, limit, workers);
  }

  std::string_view name() const override { return "planar convolution"; }
  bool works_in_place() const override { return true; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    const Index channels = groups_ * chunk_, slack = 4 * max_lanes;
    Block block{.operands = {problem_, operands},
                .planes = scratch<float>(Scratch::left, channels * channel_floats() + slack),
                .runs = scratch<const void*>(Scratch::pointers, channels * taps_),
                .sums = scratch<float>(Scratch::sums, outputs_ * run_length(block_[0], block_[1]))};
    std::fill_n(block.planes + channels * channel_floats(), slack, 0.0F);
    point_at_planes(block, channels);
    const Range items = even_part(items_, tiles_, static_cast<Index>(tile));
    for (Index item = items.first; item < items.end(); ++item) {
      const Pixel place(item / group_blocks(), blocks_);
      block.image = place.image;
      block.pixels = {fixed_part(problem_.sizes.output[0], block_[0], place.y),
                      fixed_part(problem_.sizes.output[1], block_[1], place.x)};
      convolve(block, fixed_part(problem_.filter.groups, groups_, item % group_blocks()));
    }
  }

 private:
  static constexpr Index staging_cost = 4;  // In multiply-adds.

  struct Block {
    ConvolutionOperands operands;
    float* planes;
    const void** runs;  // [channel, tap]
    float* sums;
    Index image = 0;
    std::array<Range, 2> pixels = {};
  };

  // The fewest rows of a block: enough that the halo counts for little.
  Index least_rows() const { return std::min(problem_.sizes.output[0], 4 * phases_[0].halo + 1); }

  void choose_block(Index pixels) {
    const Index width = problem_.sizes.output[1];
    const auto cut = [&](int axis, Index most) {
      blocks_[axis] = divide_up(problem_.sizes.output[axis], most);
      block_[axis] = divide_up(problem_.sizes.output[axis], blocks_[axis]);
    };
    cut(1, std::max<Index>(pixels / least_rows(), 4 * max_lanes));
    cut(0, phases_[1].halo > 2 * width ? 1 : std::max<Index>(pixels / pitch(), 1));
  }

  Index group_blocks() const { return divide_up(problem_.filter.groups, groups_); }
  Index pitch() const { return block_[1] + phases_[1].halo; }
  Index plane_floats() const { return (block_[0] + phases_[0].halo) * pitch(); }
  // An odd number of cache lines, so that the channels do not crowd into a few of the cache's sets.
  Index channel_floats() const {
    return round_up(phase_count_ * plane_floats(), max_lanes) | max_lanes;
  }
  Index run_length(Index rows, Index columns) const {
    return round_up((rows - 1) * pitch() + columns, 4 * gemm_.routines().lanes);
  }

  void point_at_planes(const Block& block, Index channels) const {
    const auto& [down, across] = phases_;
    const Index width = problem_.filter.window.size[1];
    for (Index tap = 0; tap < taps_; ++tap) {
      const Index row = tap / width, column = tap % width;
      const Index phase = row % down.count * across.count + column % across.count;
      const float* const run =
          block.planes + phase * plane_floats() + down.shift(row) * pitch() + across.shift(column);
      for (Index channel = 0; channel < channels; ++channel)
        block.runs[channel * taps_ + tap] = run + channel * channel_floats();
    }
  }

  // The places of a plane that lie in the image, on one axis, and where in the image they start.
  std::pair<Range, Index> in_image(const Block& block, int axis, Index phase) const {
    const StridePhases& own = phases_[axis];
    const Index origin =
        input_coordinate(problem_.filter.window, axis, block.pixels[axis].first, 0) +
        own.offset(phase);
    const auto first_from = [&](Index place) {
      return std::min(divide_up(std::max<Index>(place - origin, 0), own.stride),
                      block_[axis] + own.halo);
    };
    const Index first = first_from(0);
    return {{first, first_from(problem_.sizes.input[axis]) - first}, origin + first * own.stride};
  }

  void stage(const Block& block, Range channels, Index phase) const {
    const auto [height, width] = problem_.sizes.input;
    const auto [rows, y] = in_image(block, 0, phase / phases_[1].count);
    const auto [columns, x] = in_image(block, 1, phase % phases_[1].count);
    const Index depth = problem_.filter.input_channels, apart = channel_floats();
    float* to = block.planes + phase * plane_floats();
    for (Index i = 0; rows.count * columns.count < plane_floats() && i < channels.count; ++i)
      std::fill_n(to + i * apart, plane_floats(), 0.0F);
    if (rows.count * columns.count == 0) return;
    to += rows.first * pitch() + columns.first;
    const float* const image = block.operands.input + block.image * height * width * depth;
    const Steps steps{phases_[0].stride * width, phases_[1].stride};
    if (problem_.planar_input) {
      for (Index i = 0; i < channels.count; ++i) {
        gemm_.copier().copy(image + ((channels.first + i) * height + y) * width + x, steps,
                            to + i * apart, {pitch(), 1}, rows.count, columns.count);
      }
      return;
    }
    for (Index row = 0; row < rows.count; ++row) {
      gemm_.copier().copy(image + (y * width + x + row * steps.row) * depth + channels.first,
                          {1, steps.column * depth}, to + row * pitch(), {apart, 1}, channels.count,
                          columns.count);
    }
  }

  // Either there is one group, or one chunk holds all the channels of each.
  void convolve(const Block& block, Range groups) const {
    for (Index number = 0; number * chunk_ < inputs_; ++number) {
      const Range chunk = fixed_part(inputs_, chunk_, number);
      for (Index phase = 0; phase < phase_count_; ++phase)
        stage(block, {groups.first * inputs_ + chunk.first, groups.count * chunk.count}, phase);
      for (Index group = 0; group < groups.count; ++group) {
        for (Index output = 0; output < outputs_; ++output) {
          add_chunk(block, block.runs + group * chunk.count * taps_, chunk,
                    (groups.first + group) * outputs_ + output);
        }
      }
    }
  }

  void add_chunk(const Block& block, const void* const* runs, Range chunk, Index channel) const {
    const auto [rows, columns] = block.pixels;
    const Index length = run_length(rows.count, columns.count);
    float* const sums = block.sums + channel % outputs_ * length;
    Destination destination = block.operands.destination;
    merges_->float_rows(
        {.merge = Merge::weigh,
         .rows = runs,
         .count = chunk.count * taps_,
         .weights = block.operands.filters + (channel * inputs_ + chunk.first) * taps_,
         .offset = destination.bias != nullptr ? destination.bias[channel] : 0,
         .addend = chunk.first != 0 ? sums : nullptr},
        length, sums);
    if (chunk.end() < inputs_) return;
    const auto [height, width] = problem_.sizes.output;
    const Index plane = block.image * problem_.filter.output_channels + channel;
    destination.bias = nullptr;
    destination.stride = width;
    gemm_.routines().finish(sums, pitch(), rows.count, columns.count,
                            destination.at(plane * height + rows.first, columns.first));
  }

  ConvolutionProblem problem_;
  Gemm gemm_;
  const MergeRoutines* merges_ = &merge_routines();
  std::array<StridePhases, 2> phases_{{{problem_.filter.window, 0}, {problem_.filter.window, 1}}};
  Index phase_count_ = phases_[0].count * phases_[1].count;
  Index taps_ = product(problem_.filter.window.size);
  Index inputs_ = problem_.filter.input_channels / problem_.filter.groups;
  Index outputs_ = problem_.filter.output_channels / problem_.filter.groups;
  std::array<Index, 2> block_{}, blocks_{};  // Its outputs, and how many there are in an image.
  Index groups_ = 1, chunk_ = 1;             // What is staged at once, and how much of each.
  Index items_ = 1, tiles_ = 1;
};

KernelPointer make_planar(const ConvolutionProblem& problem, std::size_t workers) {
  return std::make_unique<PlanarConvolution>(problem, workers);
}

}  // namespace

bool gains_from_planes(const FilterProblem& filter, Index expected_pixels) {
  const Index lanes = gemm_routines().lanes, taps = product(filter.window.size);
  const Index inputs = filter.input_channels / filter.groups;
  const Index outputs = filter.output_channels / filter.groups;
  const StridePhases down(filter.window, 0), across(filter.window, 1);
  // The smallest block must fit a tile's time and the cache.
  constexpr Index most_halo = 4096, least_width = 4 * max_lanes;
  if (inputs == 0 || outputs * terms_per_output(filter) > most_plane_floats ||
      std::max(down.halo, across.halo) > most_halo ||
      down.count * across.count * (down.halo + 1) * (across.halo + least_width) > most_plane_floats)
    return false;
  if (expected_pixels != 0 && expected_pixels < 4 * lanes) return false;
  // Networks keep their channels last, so from this many on a change of layout costs more than idle
  // lanes do.
  const Index many = std::min<Index>(lanes, 8);
  if (has_narrow_groups(filter)) return filter.output_channels < many;
  // The GEMM takes each tap of a group as a segment, which a few channels do not repay.
  constexpr Index few = 4;
  if (filter.groups > 1 && (2 * outputs <= lanes || (inputs == 1 && outputs <= 2 * lanes)))
    return true;
  if (inputs <= few) return outputs < many;
  // Nor does a short sum repay the GEMM's store of part of a vector.
  constexpr Index short_sum = 32;
  return taps > 1 ? 2 * outputs < lanes : 2 * outputs <= many && inputs <= short_sum;
}

const ConvolutionAlgorithm planar_convolution{planar_filter_bytes, make_planar_packer, make_planar};

}  // namespace headrace::kernels::cpu
