#include "kernels/cpu/winograd_repair.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace headrace::kernels::cpu {
namespace {

// An energy is a sum of squares. An output's error grows as the root of its patch's, which in an
// even image is 4 times its window's.
constexpr float most_energy_ratio = 128;
// Below this, squares may have vanished.
constexpr float least_energy = 1e-30F;
// Their transformed filters for one panel are about what a tile has time to read.
constexpr Index channels_per_step = 64;

bool is_all_zero(const WinogradPatch& patch, Index channels) {
  return std::ranges::all_of(patch.pixels, [&](const float* pixel) {
    return std::all_of(pixel, pixel + channels, [](float value) { return value == 0; });
  });
}

}  // namespace

void WinogradRepair::inspect(const WinogradPatch& patch) {
  const Index side = patch.size + 2;
  std::array<float, 36> energies;
  filters_.routines.energies(patch.pixels.data(), layout_.k, energies.data());
  const float total = std::reduce(energies.begin(), energies.begin() + side * side);
  if (total == 0 && is_all_zero(patch, layout_.k)) return;
  const float enough = std::max(total / most_energy_ratio, least_energy);
  const bool finite = std::isfinite(total);

  for (Index row = 0; row < patch.rows; ++row) {
    std::array<float, 6> columns;
    const float* const line = energies.data() + row * side;
    for (Index x = 0; x < side; ++x) columns[x] = line[x] + line[side + x] + line[2 * side + x];
    for (Index column = 0; column < patch.columns; ++column) {
      const float own = columns[column] + columns[column + 1] + columns[column + 2];
      // With a NaN in its window it is NaN already, which keeps an image of NaN as fast as any.
      if ((finite && own >= enough) || std::isnan(own)) continue;
      Output& output = inexact_.emplace_back();
      output.pixel = patch.first_output + row * patch.width + column;
      for (Index tap = 0; tap < taps; ++tap)
        output.window[tap] = patch.pixels[(row + tap / 3) * side + column + tap % 3];
    }
  }
}

void WinogradRepair::advance(const void* packed, const Destination& destination) {
  const Index rows = std::ssize(inexact_), stride = layout_.stride(panel_);
  const Range channels{channel_, std::min(channels_per_step, layout_.k - channel_)};
  const Index depth = channels.count;
  auto* const windows = scratch<const void*>(Scratch::pointers, taps * rows);
  for (Index row = 0; row < rows; ++row) {
    for (Index tap = 0; tap < taps; ++tap)
      windows[tap * rows + row] = inexact_[row].window[tap] + channels.first;
  }
  auto* const weights = scratch<float>(Scratch::right, taps * depth * stride);
  filters_.restore(packed, panel_, channels, weights);
  const Gemm gemm;
  sums_.resize(rows * layout_.width);
  gemm.multiply({.a = windows,
                 .rows = rows,
                 .segments = taps,
                 .depth = depth,
                 .b = weights,
                 .layout = {taps * depth, stride, stride, layout_.lanes},
                 .panels = {0, 1},
                 .destination = for_partial_sum({sums_.data(), stride}, channels.first == 0, true),
                 .resident = true});
  channel_ = channels.end() % layout_.k;
  if (channel_ != 0) return;
  const Range columns = layout_.columns(panel_++);
  for (Index row = 0; row < rows; ++row) {
    gemm.routines().finish(sums_.data() + row * stride, 0, 1, columns.count,
                           destination.at(inexact_[row].pixel, columns.first));
  }
}

}  // namespace headrace::kernels::cpu
