#include "stand_in/cudnn/convolution.hpp"

#include <vector>

namespace stand_in {
namespace {

std::vector<float> factor(const std::byte* data, const Images& images, bool allows_tf32) {
  std::vector<float> values(images.elements());
  for (std::int64_t at = 0; at < images.elements(); ++at) {
    const float value = load_float(images.type, data, at);
    values[at] = allows_tf32 ? float_of(to_tf32(value)) : value;
  }
  return values;
}

/// With the outputs last, so that the innermost loop runs over them.
std::vector<float> transposed(const std::vector<float>& filter, std::size_t outputs) {
  std::vector<float> turned(filter.size());
  const std::size_t depth = filter.size() / outputs;
  for (std::size_t at = 0; at < filter.size(); ++at)
    turned[at % depth * outputs + at / depth] = filter[at];
  return turned;
}

}  // namespace

bool Convolving::fits_together() const {
  const auto fits = [&](int axis, std::int64_t size, std::int64_t window, std::int64_t made) {
    const std::int64_t room =
        size + 2 * windows.padding[axis] - (window - 1) * windows.dilation[axis];
    return room > 0 && made == 1 + (room - 1) / windows.stride[axis];
  };
  return image.type == filter.type && image.type == result.type && image.count == result.count &&
         image.channels == filter.channels * windows.groups && filter.count == result.channels &&
         filter.count % windows.groups == 0 &&
         fits(0, image.height, filter.height, result.height) &&
         fits(1, image.width, filter.width, result.width);
}

void Convolving::compute(const Operands<std::byte*>& data) const {
  const std::int64_t outputs = result.channels, group_outputs = outputs / windows.groups;
  const std::vector<float> pixels = factor(data.a, image, windows.allows_tf32);
  const std::vector<float> weights =
      transposed(factor(data.b, filter, windows.allows_tf32), outputs);
  const std::vector<float> padding(image.channels);
  std::vector<float> sums;
  for (std::int64_t place = 0; place < result.elements() / outputs; ++place) {
    const std::int64_t member = place / result.width / result.height;
    const std::int64_t top =
        place / result.width % result.height * windows.stride[0] - windows.padding[0];
    const std::int64_t left = place % result.width * windows.stride[1] - windows.padding[1];
    sums.assign(outputs, 0);
    for (std::int64_t tap = 0; tap < filter.height * filter.width; ++tap) {
      const std::int64_t y = top + tap / filter.width * windows.dilation[0];
      const std::int64_t x = left + tap % filter.width * windows.dilation[1];
      const bool inside = y >= 0 && y < image.height && x >= 0 && x < image.width;
      const float* const pixel =
          inside ? &pixels[((member * image.height + y) * image.width + x) * image.channels]
                 : padding.data();
      for (std::int64_t input = 0; input < image.channels; ++input) {
        const float value = pixel[input];
        const float* const row =
            &weights[(tap * filter.channels + input % filter.channels) * outputs];
        const std::int64_t first = input / filter.channels * group_outputs;
        for (std::int64_t at = first; at < first + group_outputs; ++at) sums[at] += value * row[at];
      }
    }
    for (std::int64_t output = 0; output < outputs; ++output) {
      const std::int64_t at = place * outputs + output;
      float value = alpha * sums[output];
      if (beta != 0) value += beta * load_float(result.type, data.addend, at);
      if (data.bias != nullptr) value += load_float(result.type, data.bias, output);
      store_float(result.type, data.result, at, value);
    }
  }
}

}  // namespace stand_in
