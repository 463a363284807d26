#pragma once

// The part of CUDA C++ that the stand-in runs, for the host's compiler. Like NVRTC, it has no
// standard headers.

#include "../common/machine.hpp"

#define __global__ __attribute__((visibility("default")))
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ STAND_IN_SHARED

typedef decltype(sizeof 0) size_t;

namespace stand_in {

template <class To, class From>
inline To same_bits(From from) {
  To to = {};
  __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return to;
}

inline unsigned thread_number() {
  const Machine& m = machine;
  return (m.thread.z * m.block_size.y + m.thread.y) * m.block_size.x + m.thread.x;
}

inline unsigned lane() { return thread_number() % 32; }

template <class T>
inline T shuffle(unsigned mask, T value, unsigned source) {
  return same_bits<T>(machine.shuffle(mask, same_bits<unsigned long long>(value), source));
}

template <class T>
constexpr bool is_pointer = false;
template <class T>
constexpr bool is_pointer<T*> = true;

template <auto kernel>
struct Describe;

template <class... Types, void (*kernel)(Types...)>
struct Describe<kernel> {
  template <size_t... index>
  static void run(void* const* arguments) {
    kernel(*static_cast<Types*>(arguments[index])...);
  }
  static Code code(const char* name, unsigned max_threads, unsigned = 0) {
    static constexpr Parameter parameters[] = {{sizeof(Types), is_pointer<Types>}..., {}};
    return {name,
            run<__integer_pack(sizeof...(Types))...>,
            parameters,
            sizeof...(Types),
            max_threads,
            &machine,
            __start_stand_in_shared,
            __stop_stand_in_shared,
            stand_in_dynamic_shared};
  }
};

}  // namespace stand_in

#include "instructions.hpp"

#define threadIdx (static_cast<const ::stand_in::Extent&>(::stand_in::machine.thread))
#define blockIdx (static_cast<const ::stand_in::Extent&>(::stand_in::machine.block))
#define blockDim (static_cast<const ::stand_in::Extent&>(::stand_in::machine.block_size))
#define gridDim (static_cast<const ::stand_in::Extent&>(::stand_in::machine.grid))
constexpr int warpSize = 32;

#define __syncthreads() ::stand_in::machine.barrier(__LINE__)
inline void __syncwarp(unsigned mask = ~0U) { stand_in::shuffle(mask, 0, stand_in::lane()); }
inline size_t __cvta_generic_to_shared(const void* pointer) {
  return static_cast<unsigned>(reinterpret_cast<size_t>(pointer));
}
inline void __trap() { stand_in::machine.trap(); }

template <class T>
inline T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return stand_in::shuffle(mask, value, stand_in::lane() ^ flip);
}
template <class T>
inline T __shfl_sync(unsigned mask, T value, int source) {
  return stand_in::shuffle(mask, value, source % 32);
}

template <class T>
inline T atomicCAS(T* word, decltype(+*word) expected, decltype(+*word) value) {
  return __sync_val_compare_and_swap(word, expected, value);
}
inline int atomicAdd(int* word, int value) { return __sync_fetch_and_add(word, value); }
inline unsigned atomicAdd(unsigned* word, unsigned value) {
  return __sync_fetch_and_add(word, value);
}

#define STAND_IN_CAST(name, To, From) \
  inline To name(From value) { return stand_in::same_bits<To>(value); }
STAND_IN_CAST(__float_as_int, int, float)
STAND_IN_CAST(__float_as_uint, unsigned, float)
STAND_IN_CAST(__int_as_float, float, int)
STAND_IN_CAST(__uint_as_float, float, unsigned)
STAND_IN_CAST(__longlong_as_double, double, long long)
STAND_IN_CAST(__double_as_longlong, long long, double)
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }

#define STAND_IN_VECTORS(name, T)                            \
  struct alignas(8) name##2 { T x, y; };                     \
  struct alignas(16) name##4 { T x, y, z, w; };              \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STAND_IN_VECTORS(float, float)
STAND_IN_VECTORS(int, int)
STAND_IN_VECTORS(uint, unsigned)

// Each is overloaded for float and double, and has its C name for float too.
#define STAND_IN_MATH(name, parameters, arguments)                              \
  inline double name parameters(double) { return __builtin_##name arguments; }  \
  inline float name parameters(float) { return __builtin_##name##f arguments; } \
  inline float name##f parameters(float) { return __builtin_##name##f arguments; }
#define STAND_IN_ONE(T) (T a)
#define STAND_IN_TWO(T) (T a, T b)
#define STAND_IN_THREE(T) (T a, T b, T c)
#define STAND_IN_UNARY(name) STAND_IN_MATH(name, STAND_IN_ONE, (a))
#define STAND_IN_BINARY(name) STAND_IN_MATH(name, STAND_IN_TWO, (a, b))
// clang-format off
STAND_IN_UNARY(exp) STAND_IN_UNARY(exp2) STAND_IN_UNARY(expm1) STAND_IN_UNARY(log)
STAND_IN_UNARY(log2) STAND_IN_UNARY(log1p) STAND_IN_UNARY(sqrt) STAND_IN_UNARY(erf)
STAND_IN_UNARY(erfc) STAND_IN_UNARY(sin) STAND_IN_UNARY(cos) STAND_IN_UNARY(tan)
STAND_IN_UNARY(asin) STAND_IN_UNARY(acos) STAND_IN_UNARY(atan) STAND_IN_UNARY(sinh)
STAND_IN_UNARY(cosh) STAND_IN_UNARY(tanh) STAND_IN_UNARY(asinh) STAND_IN_UNARY(acosh)
STAND_IN_UNARY(atanh) STAND_IN_UNARY(fabs) STAND_IN_UNARY(floor) STAND_IN_UNARY(ceil)
STAND_IN_UNARY(trunc) STAND_IN_UNARY(rint) STAND_IN_UNARY(round)
STAND_IN_BINARY(pow) STAND_IN_BINARY(fmod) STAND_IN_BINARY(copysign) STAND_IN_BINARY(atan2)
STAND_IN_BINARY(fmin) STAND_IN_BINARY(fmax) STAND_IN_MATH(fma, STAND_IN_THREE, (a, b, c))

#define STAND_IN_FOR_FLOATS(T)                                       \
  inline T rsqrt(T a) { return 1 / sqrt(a); }                        \
  inline bool isnan(T a) { return __builtin_isnan(a); }              \
  inline bool isinf(T a) { return __builtin_isinf(a); }              \
  inline bool isfinite(T a) { return __builtin_isfinite(a); }        \
  inline bool signbit(T a) { return __builtin_signbit(a); }          \
  inline T min(T a, T b) { return fmin(a, b); }                      \
  inline T max(T a, T b) { return fmax(a, b); }
#define STAND_IN_FOR_INTEGERS(T)                                     \
  inline T min(T a, T b) { return b < a ? b : a; }                   \
  inline T max(T a, T b) { return a < b ? b : a; }
STAND_IN_FOR_FLOATS(float) STAND_IN_FOR_FLOATS(double)
STAND_IN_FOR_INTEGERS(int) STAND_IN_FOR_INTEGERS(unsigned)
STAND_IN_FOR_INTEGERS(long long) STAND_IN_FOR_INTEGERS(unsigned long long)
inline float rsqrtf(float a) { return rsqrt(a); }
// clang-format on
