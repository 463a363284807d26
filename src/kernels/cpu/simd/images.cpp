// The inner loops of depthwise convolution and pooling, with channels in the lanes.

#include "base/simd_targets.hpp"
#include "kernels/cpu/simd/routines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/images.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/dots-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_INLINE Vector add_tap(Vector sum, Vector value, Vector weight) {
  return hn::MulAdd(value, weight, sum);
}
HWY_INLINE Words add_tap(Words sum, Words byte, Words weight) {
  return sum + multiply_byte(byte, weight);
}

// Adds one filter row's share to the sums. `read(column)` gives an input, and `weight(tap)` a
// weight.
template <int Width, int Stride, class Sum, class Read, class Weight>
HWY_INLINE void add_filter_row(Sum (&sums)[depthwise_pixels], const Read& read,
                               const Weight& weight) {
  Sum weights[Width];
  HEADRACE_UNROLL
  for (int tap = 0; tap < Width; ++tap) weights[tap] = weight(tap);
  HEADRACE_UNROLL
  for (int column = 0; column < (depthwise_pixels - 1) * Stride + Width; ++column) {
    const Sum value = read(column);
    HEADRACE_UNROLL
    for (int pixel = 0; pixel < depthwise_pixels; ++pixel) {
      const int tap = column - pixel * Stride;
      if (tap >= 0 && tap < Width) sums[pixel] = add_tap(sums[pixel], value, weights[tap]);
    }
  }
}

// Makes the outputs from number `first` on, at most `depthwise_pixels` of them.
template <int Width, int Stride, bool Grouped>
HWY_INLINE void depthwise_group(const DepthwiseBlock& block, Index first, Vector low, Vector high) {
  constexpr int columns = (depthwise_pixels - 1) * Stride + Width;
  const Destination& destination = block.destination;
  const Index moved = first / depthwise_pixels * block.input_step;
  const Index tap_stride = block.channels * (Grouped ? block.group_size : 1);
  for_each_vector(block.channels, [&](Index channel, auto access) HWY_ATTR {
    // A group's channels go to two sets of sums in turn, since each waits for its last addition.
    Vector sums[depthwise_pixels], odd_sums[depthwise_pixels];
    const Vector bias = destination.bias ? access.load(destination.bias + channel) : zero();
    HEADRACE_UNROLL
    for (int pixel = 0; pixel < depthwise_pixels; ++pixel) {
      sums[pixel] = bias;
      odd_sums[pixel] = zero();
    }

    const void* const* inputs = block.inputs;
    const float* filter = static_cast<const float*>(block.filters) + channel;
    for (Index row = 0; row < block.filter_rows; ++row) {
      const auto read = [&](int column) HWY_ATTR {
        return access.load(static_cast<const float*>(inputs[column]) + (moved + channel));
      };
      const auto weights_from = [&](const float* start) HWY_ATTR {
        return [&, start](int tap) HWY_ATTR { return access.load(start + tap * tap_stride); };
      };
      if constexpr (Grouped) {
        Vector values[columns];
        HEADRACE_UNROLL
        for (int column = 0; column < columns; ++column) values[column] = read(column);
        // Each lane takes the input of one member of its own group.
        auto source = hn::And(hn::Iota(Integers(), 0),
                              hn::Set(Integers(), static_cast<int>(-block.group_size)));
        const auto add_member = [&](Index member, Vector(&to)[depthwise_pixels]) HWY_ATTR {
          const auto indices = hn::IndicesFromVec(Floats(), source);
          add_filter_row<Width, Stride>(
              to,
              [&](int column) HWY_ATTR { return hn::TableLookupLanes(values[column], indices); },
              weights_from(filter + member * block.channels));
          source = source + hn::Set(Integers(), 1);
        };
        for (Index member = 0; member < block.group_size; member += 2) {
          add_member(member, sums);
          add_member(member + 1, odd_sums);
        }
      } else {
        add_filter_row<Width, Stride>(sums, read, weights_from(filter));
      }
      inputs += columns;
      filter += Width * tap_stride;
    }

    Index offset = first * destination.stride + channel;
    HEADRACE_UNROLL
    for (int pixel = 0; pixel < depthwise_pixels; ++pixel, offset += destination.stride) {
      if (first + pixel >= block.pixels) continue;
      Vector value = Grouped ? sums[pixel] + odd_sums[pixel] : sums[pixel];
      if (destination.addend) value += access.load(destination.addend + offset);
      access.store(at_most(at_least(value, low), high), destination.data + offset);
    }
  });
}

template <int Width, int Stride, bool Grouped = false>
HWY_FLATTEN void depthwise(const DepthwiseBlock& run) {
  const DepthwiseBlock block = run;  // A copy, which vector stores cannot change.
  const bool clip = block.destination.activation == Epilogue::Activation::clip;
  const Vector low = splat(clip ? block.destination.low : -infinity);
  const Vector high = splat(clip ? block.destination.high : infinity);
  for (Index first = 0; first < block.pixels; first += depthwise_pixels) {
    depthwise_group<Width, Stride, Grouped>(block, first, low, high);
  }
}

template <int Width, int Stride>
HWY_FLATTEN void byte_depthwise(const DepthwiseBlock& run) {
  constexpr int columns = (depthwise_pixels - 1) * Stride + Width;
  const DepthwiseBlock block = run;
  const Index stride = (block.channels + lanes - 1) & -lanes;
  for (Index first = 0, moved = 0; first < block.pixels;
       first += depthwise_pixels, moved += block.input_step) {
    for_each_vector(block.channels, [&](Index channel, auto access) HWY_ATTR {
      Words sums[depthwise_pixels];
      HEADRACE_UNROLL
      for (Words& sum : sums) sum = word(0);
      const void* const* inputs = block.inputs;
      const std::int32_t* filter = static_cast<const std::int32_t*>(block.filters) + channel;
      for (Index row = 0; row < block.filter_rows;
           ++row, inputs += columns, filter += Width * stride) {
        add_filter_row<Width, Stride>(
            sums,
            [&](int column) HWY_ATTR {
              return load_words(
                  static_cast<const std::uint8_t*>(inputs[column]) + (moved + channel), access);
            },
            [&](int tap) HWY_ATTR { return load_words(filter + tap * stride); });
      }
      HEADRACE_UNROLL
      for (int pixel = 0; pixel < depthwise_pixels; ++pixel)
        store_words(sums[pixel], block.sums + (first + pixel) * stride + channel);
    });
  }
}

HWY_FLATTEN void widen_filters(const std::int8_t* packed, const std::int32_t* shifts, Index taps,
                               Index channels, std::int32_t* filters, std::int32_t* sums) {
  const Index stride = (channels + lanes - 1) & -lanes;
  for_each_vector(channels, [&](Index channel, auto access) HWY_ATTR {
    const Words shift = shifts ? load_words(shifts + channel, access) : word(0);
    Words sum = word(0);
    for (Index tap = 0; tap < taps; ++tap) {
      const Words weight = load_words(packed + tap * channels + channel, access) + shift;
      store_words(weight, filters + tap * stride + channel);
      sum += weight;
    }
    store_words(sum, sums + channel);
  });
}

template <bool OfBytes, int Width, int Stride>
constexpr ImageRoutines::Depthwise either =
    OfBytes ? byte_depthwise<Width, Stride> : depthwise<Width, Stride>;

template <bool OfBytes>
ImageRoutines::Depthwise find_shape(Index width, Index stride) {
  if (width == 1 && stride == 1) return either<OfBytes, 1, 1>;
  if (width == 3 && stride == 1) return either<OfBytes, 3, 1>;
  if (width == 3 && stride == 2) return either<OfBytes, 3, 2>;
  if (width == 5 && stride == 1) return either<OfBytes, 5, 1>;
  if (width == 5 && stride == 2) return either<OfBytes, 5, 2>;
  if (width == 7 && stride == 1) return either<OfBytes, 7, 1>;
  return nullptr;
}

ImageRoutines::Depthwise find_depthwise(Index width, Index stride, bool grouped) {
  if (!grouped) return find_shape<false>(width, stride);
  if (width == 1 && stride == 1) return depthwise<1, 1, true>;
  return width == 3 && stride == 1 ? depthwise<3, 1, true> : nullptr;
}

HWY_FLATTEN void pool_pixel(const float* const* pixels, Index count, Index channels, bool max,
                            float divisor, float* output) {
  for_each_vector(channels, [&](Index channel, auto access) HWY_ATTR {
    Vector value = splat(max ? -infinity : 0);
    if (max) {
      for (Index i = 0; i < count; ++i) value = maximum(value, access.load(pixels[i] + channel));
    } else {
      for (Index i = 0; i < count; ++i) value += access.load(pixels[i] + channel);
      value = value / splat(divisor);
    }
    access.store(value, output + channel);
  });
}

const ImageRoutines* table() {
  static constexpr ImageRoutines routines{.find_depthwise = find_depthwise,
                                          .find_byte_depthwise = find_shape<true>,
                                          .widen_filters = widen_filters,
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
