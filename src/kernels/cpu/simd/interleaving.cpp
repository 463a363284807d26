#include "kernels/cpu/simd/interleaving.hpp"

#include <cstring>

#include "base/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/interleaving.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Shuffles across the blocks of a wider vector are slow, and these already keep up with memory.
template <class T>
using Block = hn::CappedTag<T, 16 / sizeof(T)>;

template <class T, int Planes>
void join(const void* source, void* target, Index stride, Index count) {
  const Block<T> tag;
  constexpr Index width = hn::MaxLanes(Block<T>());
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(target);
  for (; width > 1 && count >= width; count -= width, from += width, to += Planes * width) {
    const auto a = hn::LoadU(tag, from), b = hn::LoadU(tag, from + stride);
    if constexpr (Planes == 2) {
      hn::StoreInterleaved2(a, b, tag, to);
    } else if constexpr (Planes == 3) {
      hn::StoreInterleaved3(a, b, hn::LoadU(tag, from + 2 * stride), tag, to);
    } else {
      hn::StoreInterleaved4(a, b, hn::LoadU(tag, from + 2 * stride),
                            hn::LoadU(tag, from + 3 * stride), tag, to);
    }
  }
  for (Index i = 0; i < count; ++i) {
    for (Index plane = 0; plane < Planes; ++plane)
      std::memcpy(to + i * Planes + plane, from + plane * stride + i, sizeof(T));
  }
}

template <class T, int Planes>
void split(const void* source, void* target, Index stride, Index count) {
  const Block<T> tag;
  constexpr Index width = hn::MaxLanes(Block<T>());
  const auto* from = static_cast<const T*>(source);
  auto* to = static_cast<T*>(target);
  for (; width > 1 && count >= width; count -= width, from += Planes * width, to += width) {
    hn::Vec<Block<T>> parts[Planes];
    if constexpr (Planes == 2) {
      hn::LoadInterleaved2(tag, from, parts[0], parts[1]);
    } else if constexpr (Planes == 3) {
      hn::LoadInterleaved3(tag, from, parts[0], parts[1], parts[2]);
    } else {
      hn::LoadInterleaved4(tag, from, parts[0], parts[1], parts[2], parts[3]);
    }
    HEADRACE_UNROLL
    for (int plane = Planes - 1; plane >= 0; --plane)
      hn::StoreU(parts[plane], tag, to + plane * stride);
  }
  for (Index i = 0; i < count; ++i) {
    for (Index plane = Planes - 1; plane >= 0; --plane)
      std::memcpy(to + plane * stride + i, from + i * Planes + plane, sizeof(T));
  }
}

template <class T>
Interleaving find_for(Index planes) {
  if (planes == 2) return {join<T, 2>, split<T, 2>};
  if (planes == 3) return {join<T, 3>, split<T, 3>};
  return {join<T, 4>, split<T, 4>};
}

Interleaving find(Index planes, Index element_bytes) {
  if (element_bytes == 1) return find_for<std::uint8_t>(planes);
  if (element_bytes == 2) return find_for<std::uint16_t>(planes);
  return element_bytes == 4 ? find_for<std::uint32_t>(planes) : find_for<std::uint64_t>(planes);
}

FindInterleaving table() { return find; }

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
FindInterleaving interleaving_routines() { return HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
