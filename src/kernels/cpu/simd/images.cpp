// The inner loops of depthwise convolution and pooling, with channels in the lanes.

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/images.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

template <int Width, int Stride>
HWY_FLATTEN void depthwise(const DepthwiseBlock& block) {
  constexpr int columns = (depthwise_pixels - 1) * Stride + Width;
  // Copies, since the compiler must assume that a vector store changes any memory.
  const Destination destination = block.destination;
  const Index channels = block.channels, filter_rows = block.filter_rows, pixels = block.pixels;
  const bool clip = destination.activation == Epilogue::Activation::clip;
  const Vector low = splat(clip ? destination.low : -infinity);
  const Vector high = splat(clip ? destination.high : infinity);

  for_each_vector(channels, [&](Index channel, auto access) HWY_ATTR {
    Vector sums[depthwise_pixels];
    const Vector bias = destination.bias ? access.load(destination.bias + channel) : zero();
    HEADRACE_UNROLL
    for (Vector& sum : sums) sum = bias;

    const float* const* inputs = block.inputs;
    const float* filter = block.filters + channel;
    for (Index row = 0; row < filter_rows; ++row, inputs += columns) {
      Vector weights[Width];
      HEADRACE_UNROLL
      for (int tap = 0; tap < Width; ++tap, filter += channels) weights[tap] = access.load(filter);
      HEADRACE_UNROLL
      for (int column = 0; column < columns; ++column) {
        const Vector value = access.load(inputs[column] + channel);
        HEADRACE_UNROLL
        for (int pixel = 0; pixel < depthwise_pixels; ++pixel) {
          const int tap = column - pixel * Stride;
          if (tap >= 0 && tap < Width) sums[pixel] = hn::MulAdd(value, weights[tap], sums[pixel]);
        }
      }
    }

    HEADRACE_UNROLL
    for (int pixel = 0; pixel < depthwise_pixels; ++pixel) {
      if (pixel >= pixels) continue;
      const Index offset = pixel * destination.stride + channel;
      Vector value = sums[pixel];
      if (destination.addend) value += access.load(destination.addend + offset);
      access.store(at_most(at_least(value, low), high), destination.data + offset);
    }
  });
}

ImageRoutines::Depthwise find_depthwise(Index width, Index stride) {
  if (width == 1 && stride == 1) return depthwise<1, 1>;
  if (width == 3 && stride == 1) return depthwise<3, 1>;
  if (width == 3 && stride == 2) return depthwise<3, 2>;
  if (width == 5 && stride == 1) return depthwise<5, 1>;
  if (width == 7 && stride == 1) return depthwise<7, 1>;
  return nullptr;
}

HWY_FLATTEN void pool_pixel(const float* const* pixels, Index count, Index channels, bool max,
                            float scale, float* output) {
  for_each_vector(channels, [&](Index channel, auto access) HWY_ATTR {
    Vector value = splat(max ? -infinity : 0);
    if (max) {
      for (Index i = 0; i < count; ++i) value = maximum(value, access.load(pixels[i] + channel));
    } else {
      for (Index i = 0; i < count; ++i) value += access.load(pixels[i] + channel);
      value *= splat(scale);
    }
    access.store(value, output + channel);
  });
}

const ImageRoutines* table() {
  static constexpr ImageRoutines routines{.find_depthwise = find_depthwise,
                                          .pool_pixel = pool_pixel};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const ImageRoutines& image_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
