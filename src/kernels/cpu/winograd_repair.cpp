#include "kernels/cpu/winograd_repair.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

namespace headrace::kernels::cpu {
namespace {

constexpr Index window_taps = 9;

const float* pixel_under(const WinogradPatch& patch, Index output, Index tap) {
  const Index row = output / patch.columns + tap / 3;
  return patch.pixels[row * (patch.size + 2) + output % patch.columns + tap % 3];
}

// An output whose window holds a NaN is NaN already. Leaving those out keeps an image that is all
// NaN nearly as fast as any other.
std::vector<Index> outputs_without_nan(const WinogradPatch& patch, Index channels) {
  std::vector<Index> outputs;
  for (Index output = 0; output < patch.rows * patch.columns; ++output) {
    bool clean = true;
    for (Index tap = 0; clean && tap < window_taps; ++tap) {
      const float* pixel = pixel_under(patch, output, tap);
      clean = std::none_of(pixel, pixel + channels, [](float value) { return std::isnan(value); });
    }
    if (clean) outputs.push_back(output);
  }
  return outputs;
}

void store(const float* sums, Index count, const Destination& to) {
  for (Index column = 0; column < count; ++column) {
    float value = sums[column];
    if (to.bias) value += to.bias[column];
    if (to.addend) value += to.addend[column];
    const bool clips = to.activation == Epilogue::Activation::clip;
    to.data[column] = clips ? std::clamp(value, to.low, to.high) : value;
  }
}

}  // namespace

void repair_patch(const WinogradPatch& patch, const float* filters, const Panels& layout,
                  const WinogradRoutines& routines) {
  const std::vector<Index> outputs = outputs_without_nan(patch, layout.k);
  if (outputs.empty()) return;
  std::vector<float> weights(window_taps * layout.width);
  std::vector<float> sums;
  for (Index panel = 0; panel < layout.count(); ++panel) {
    const Index stride = layout.stride(panel);
    sums.assign(outputs.size() * stride, 0);
    for (Index channel = 0; channel < layout.k; ++channel) {
      routines.restore_filter(filters + layout.offset(panel, channel), layout.size(), stride,
                              weights.data());
      for (Index i = 0; i < std::ssize(outputs); ++i) {
        for (Index tap = 0; tap < window_taps; ++tap) {
          const float value = pixel_under(patch, outputs[i], tap)[channel];
          for (Index column = 0; column < stride; ++column) {
            sums[i * stride + column] += value * weights[tap * stride + column];
          }
        }
      }
    }
    const Range columns = layout.columns(panel);
    for (Index i = 0; i < std::ssize(outputs); ++i) {
      const Index pixel = outputs[i] / patch.columns * patch.width + outputs[i] % patch.columns;
      store(&sums[i * stride], columns.count, patch.destination.at(pixel, columns.first));
    }
  }
}

}  // namespace headrace::kernels::cpu
