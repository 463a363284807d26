#pragma once

// What `rewrite_inline_ptx` turns asm statements into. Each instruction takes its line, and then
// its operands in their order. This is a part of device_code.hpp.

#include "../narrow.hpp"

namespace stand_in::ptx {

/// Holds an operand to the type that its constraint asks for.
template <char constraint, class T>
inline T&& operand(T&& value) {
  constexpr bool is_float = __is_same(decltype(+value), float);
  constexpr size_t bytes = constraint == 'h' ? 2 : constraint == 'l' ? 8 : 4;
  static_assert(sizeof(value) == bytes && is_float == (constraint == 'f'),
                "the type of an asm operand does not match its constraint");
  return static_cast<T&&>(value);
}

/// As on a GPU, it is no error in a function that the kernel does not call.
[[gnu::error("this PTX instruction requires sm_80 or higher")]] void needs_sm_80();

inline void widen_f16(int, float& to, unsigned short bits) { to = from_f16(bits); }

inline void raise_two(int, float& to, float power) {
  to = power < -126 ? 0 : __builtin_exp2f(power);
}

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

/// One thread's asynchronous copies. Each spoils its destination as it starts, and arrives only
/// when the thread waits for it: the earliest and the latest that the manual allows.
struct Copies {
  static constexpr unsigned most = 128;

  struct {
    char* to;
    const void* from;
    unsigned bytes, group;
  } pending[most];
  unsigned started, arrived, groups;
};

inline Copies& own_copies() {
  static Copies of_thread[1024];
  return of_thread[thread_number()];
}

inline void start_copy(int line, unsigned address, const void* from, unsigned bytes) {
  char* const base = stand_in_dynamic_shared;
  const unsigned offset = address - static_cast<unsigned>(reinterpret_cast<size_t>(base));
  if (offset % 16 != 0 || reinterpret_cast<size_t>(from) % 16 != 0)
    machine.misbehave("a misaligned asynchronous copy", line);
  Copies& own = own_copies();
  if (offset >= most_shared_memory || bytes > 16 || own.started - own.arrived == Copies::most)
    machine.misbehave("an asynchronous copy that is not modelled", line);
  __builtin_memset(base + offset, 0xff, 16);
  own.pending[own.started++ % Copies::most] = {base + offset, from, bytes, own.groups};
}

inline void commit_copies(int) { ++own_copies().groups; }

inline void await_copies(int, unsigned latest) {
  Copies& own = own_copies();
  for (; own.arrived != own.started; ++own.arrived) {
    const auto& copy = own.pending[own.arrived % Copies::most];
    if (own.groups - copy.group <= latest) break;
    __builtin_memset(copy.to, 0, 16);
    if (copy.bytes != 0) __builtin_memcpy(copy.to, copy.from, copy.bytes);
  }
}

}  // namespace stand_in::ptx
