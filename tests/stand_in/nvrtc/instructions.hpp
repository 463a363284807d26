#pragma once

// What `rewrite_inline_ptx` turns asm statements into. Each instruction takes its line, and then
// its operands in their order. This is a part of device_code.hpp.

#include "../narrow.hpp"

namespace stand_in::ptx {

/// Holds an operand to the type that its constraint asks for.
template <char constraint, class T>
inline T&& operand(T&& value) {
  constexpr bool is_float = __is_same(decltype(+value), float);
  static_assert(sizeof(value) == (constraint == 'h' ? 2 : 4) && is_float == (constraint == 'f'),
                "the type of an asm operand does not match its constraint");
  return static_cast<T&&>(value);
}

/// As on a GPU, it is no error in a function that the kernel does not call.
[[gnu::error("this PTX instruction requires sm_80 or higher")]] void needs_sm_80();

inline void widen_f16(int, float& to, unsigned short bits) { to = from_f16(bits); }

template <class Bits>
inline void round_f16(int, Bits& to, float value) {
  to = to_f16(value);
}

template <unsigned short (*round)(float), class Word>
inline void round_pair(int, Word& to, float high, float low) {
  to = unsigned{round(high)} << 16 | round(low);
}

template <class Word>
inline void round_tf32(int, Word& to, float value) {
  to = to_tf32(value);
}

template <WarpCall::Kind kind, class Word>
inline void load_matrices(int line, Word& first, Word& second, Word& third, Word& fourth,
                          unsigned address) {
  WarpCall call = {kind, line, {}, {}, {}, address};
  machine.call_warp(&call);
  first = call.a[0], second = call.a[1], third = call.a[2], fourth = call.a[3];
}

template <WarpCall::Kind kind>
inline void multiply(int line, float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1,
                     unsigned a2, unsigned a3, unsigned b0, unsigned b1) {
  WarpCall call = {kind, line, {a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}, 0};
  machine.call_warp(&call);
  c0 = call.c[0], c1 = call.c[1], c2 = call.c[2], c3 = call.c[3];
}

}  // namespace stand_in::ptx
