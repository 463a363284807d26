// Sampling an image at computed points. The taps of a block of points are found once. Then each
// point merges whole pixels if the channels are last and fill a vector, and otherwise each channel
// is gathered.

#include <algorithm>
#include <array>

#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/simd/merges.hpp"
#include "kernels/cpu/simd/samples.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

class PointSampler {
 public:
  explicit PointSampler(const SampleProblem& problem) : problem_(problem) {
    for (std::size_t axis = 0; axis < problem.sizes.size(); ++axis) taps_ *= problem.taps;
    block_points_ = std::clamp<Index>(512 / taps_, max_lanes, 128);
  }

  Index items() const { return problem_.batch * point_blocks() * channel_blocks(); }
  Index item_work() const {
    const Index channels = std::min(problem_.channels, block_channels);
    return std::min(problem_.points, block_points_) * taps_ *
           (16 + channels * (by_pixels_ ? 2 : 8));
  }

  void operator()(Range items, void* const* operands) const {
    SampleTaps taps{.taps = taps_,
                    .stride = block_points_,
                    .pixels = scratch<std::int32_t>(Scratch::left, taps_ * block_points_),
                    .weights = scratch<float>(Scratch::right, taps_ * block_points_)};
    for (Index item = items.first; item < items.end(); ++item) {
      const Index block = item / channel_blocks(), image = block / point_blocks();
      const Range points = fixed_part(problem_.points, block_points_, block % point_blocks());
      const Range channels = fixed_part(problem_.channels, block_channels, item % channel_blocks());
      if (item == items.first || channels.first == 0) {
        SampleRoutines::Coordinates coordinates{};
        for (std::size_t axis = 0; axis < problem_.sizes.size(); ++axis) {
          coordinates[axis] =
              static_cast<const float*>(operands[SampleProblem::coordinates(axis)]) +
              image * problem_.points + points.first;
        }
        taps.points = points.count;
        routines_->locate(problem_, coordinates, taps);
      }
      const float* const input = static_cast<const float*>(operands[SampleProblem::input]) +
                                 image * problem_.channels * pixels_ + channels.first * from_.row;
      float* const output = static_cast<float*>(operands[SampleProblem::output]) +
                            image * problem_.channels * problem_.points + channels.first * to_.row +
                            points.first * to_.column;
      sample(taps, input, channels.count, output);
    }
  }

 private:
  static constexpr Index block_channels = 128, most_taps = 64;

  Index point_blocks() const { return divide_up(problem_.points, block_points_); }
  Index channel_blocks() const { return divide_up(problem_.channels, block_channels); }

  void sample(const SampleTaps& taps, const float* input, Index channels, float* output) const {
    const bool turns = by_pixels_ ? to_.row != 1 : to_.column != 1;
    float* const sums = turns ? scratch<float>(Scratch::sums, channels * taps.points) : output;
    if (by_pixels_) {
      const Index stride = turns ? channels : to_.column;
      for (Index point = 0; point < taps.points; ++point)
        merge_pixel(taps, point, input, channels, sums + point * stride);
      if (turns) copier_.copy(sums, {1, channels}, output, to_, channels, taps.points);
      return;
    }
    for (Index channel = 0; channel < channels; ++channel) {
      routines_->gather(taps, input + channel * from_.row, static_cast<std::int32_t>(from_.column),
                        sums + channel * (turns ? taps.points : to_.row));
    }
    if (turns) copier_.copy(sums, {taps.points, 1}, output, to_, channels, taps.points);
  }

  void merge_pixel(const SampleTaps& taps, Index point, const float* input, Index channels,
                   float* output) const {
    std::array<const void*, most_taps> pixels;
    std::array<float, most_taps> weights;
    Index count = 0;
    for (Index entry = point; entry < taps.taps * taps.stride; entry += taps.stride) {
      if (taps.pixels[entry] < 0) continue;
      pixels[count] = input + taps.pixels[entry] * from_.column;
      weights[count++] = taps.weights[entry];
    }
    merges_->float_rows({Merge::weigh, pixels.data(), count, weights.data(), 0}, channels, output);
  }

  SampleProblem problem_;
  const SampleRoutines* routines_ = &sample_routines();
  const MergeRoutines* merges_ = &merge_routines();
  BlockCopier copier_;
  Index pixels_ = product(problem_.sizes), taps_ = 1, block_points_ = 1;
  // A row is a channel.
  Steps from_ = problem_.input_channels_last ? Steps{1, problem_.channels} : Steps{pixels_, 1};
  Steps to_ =
      problem_.output_channels_last ? Steps{1, problem_.channels} : Steps{problem_.points, 1};
  bool by_pixels_ = problem_.input_channels_last && problem_.channels >= vector_lanes();
};

}  // namespace

KernelPointer make_kernel(const SampleProblem& problem, std::size_t workers) {
  const PointSampler sampler(problem);
  return make_loop("sample", sampler.items(),
                   count_tiles(sampler.items(), sampler.item_work(), tile_bytes, workers), sampler);
}

}  // namespace headrace::kernels::cpu
