// The inner loops of the functions that are computed in f64: those of f64 itself, and the f32 ones
// whose formulas need the spare digits.

#include "kernels/cpu/simd/functions.hpp"

#include <algorithm>
#include <cmath>

#include "base/simd_targets.hpp"
#include "kernels/cpu/scalar_loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/functions.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/doubles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE::doubles {
namespace {

// With one lane the C library is as fast, and Highway only approximates a square root.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
ElementLoop find(ScalarOp /*op*/, DType /*dtype*/) { return nullptr; }
#else

constexpr Index width = hn::MaxLanes(Tag());
// One call is a chain too long for the processor to see past, so two run side by side.
constexpr Index chunk = 2 * width;
static_assert(chunk <= max_lanes);

HWY_INLINE Pack read(const double* from) { return hn::LoadU(Tag(), from); }
HWY_INLINE Pack read(const float* from) {
  return hn::PromoteTo(Tag(), hn::LoadU(hn::Rebind<float, Tag>(), from));
}
HWY_INLINE void write(Pack value, double* to) { hn::StoreU(value, Tag(), to); }
HWY_INLINE void write(Pack value, float* to) {
  const hn::Rebind<float, Tag> narrow;
  hn::StoreU(hn::DemoteTo(narrow, value), narrow, to);
}

// The other lanes repeat an element, so that they cost no more than it does.
template <class T>
HWY_NOINLINE const T* padded(const T* from, Index count, T* buffer) {
  std::fill_n(std::copy_n(from, count, buffer), chunk - count, *from);
  return buffer;
}

// Each element is decided alone, so its result does not depend on its neighbours.
template <class T>
HWY_NOINLINE void write_or_repair(ScalarOp op, const T* x, const T* y, const T* results,
                                  Index count, T* to) {
  ElementLoop exact = nullptr;
  for (Index i = 0; i < count; ++i) {
    if (std::isnan(results[i])) {
      if (exact == nullptr) exact = find_scalar_loop(op, dtype_of<T>());
      const LoopInput inputs[] = {{x + i}, {y + i}};
      exact(inputs, to + i, 1);
    } else {
      to[i] = results[i];
    }
  }
}

template <auto Function>
HWY_INLINE Pack call(Pack x, [[maybe_unused]] Pack y) {
  if constexpr (std::is_invocable_v<decltype(Function), Pack>) {
    return Function(x);
  } else {
    return Function(x, y);
  }
}

template <class T, ScalarOp Op, auto Function>
HWY_FLATTEN void loop(const LoopInput* inputs, void* output, Index count) {
  const LoopInput a = inputs[0], b = inputs[operand_count(Op) - 1];
  T buffers[3][chunk];
  for (Index first = 0; first < count; first += chunk) {
    const Index left = count - first;
    const T* x = static_cast<const T*>(a.data) + first * a.step;
    const T* y = static_cast<const T*>(b.data) + first * b.step;
    T* const to = static_cast<T*>(output) + first;
    if (HWY_UNLIKELY(left < chunk)) {
      x = padded(x, left, buffers[0]);
      y = padded(y, left, buffers[1]);
    }
    const Pack low = call<Function>(read(x), read(y));
    const Pack high = call<Function>(read(x + width), read(y + width));
    const bool done = left >= chunk && hn::AllFalse(Tag(), hn::IsNaN(low + high));
    T* const results = done ? to : buffers[2];
    write(low, results);
    write(high, results + width);
    if (HWY_UNLIKELY(!done)) write_or_repair(Op, x, y, results, left < chunk ? left : chunk, to);
  }
}

void raise(const LoopInput* inputs, void* output, Index count) {
  const float halves = inputs[1].step == 0 ? 2 * *static_cast<const float*>(inputs[1].data) : 0;
  const bool by_products = halves != 0 && std::abs(halves) <= 16 && halves == std::trunc(halves);
  (by_products ? loop<float, ScalarOp::power, small_power>
               : loop<float, ScalarOp::power, power>)(inputs, output, count);
}

// clang-format off
template <class T>
ElementLoop find_for_both(ScalarOp op) {
  using Op = ScalarOp;
  switch (op) {
    case Op::sin: return loop<T, Op::sin, sin<T>>;
    case Op::cos: return loop<T, Op::cos, cos<T>>;
    case Op::tan: return loop<T, Op::tan, tan<T>>;
    case Op::atan2: return loop<T, Op::atan2, atan2<T>>;
    case Op::sinh: return loop<T, Op::sinh, sinh<T>>;
    case Op::cosh: return loop<T, Op::cosh, cosh<T>>;
    case Op::asinh: return loop<T, Op::asinh, asinh<T>>;
    case Op::acosh: return loop<T, Op::acosh, acosh<T>>;
    case Op::atanh: return loop<T, Op::atanh, atanh<T>>;
    case Op::log1p: return loop<T, Op::log1p, log1p<T>>;
    default: return nullptr;
  }
}

ElementLoop find(ScalarOp op, DType dtype) {
  using Op = ScalarOp;
  if (dtype == DType::f32) return op == Op::power ? raise : find_for_both<float>(op);
  if (dtype != DType::f64) return nullptr;
  switch (op) {
    case Op::exp: return loop<double, Op::exp, exp<double>>;
    case Op::expm1: return loop<double, Op::expm1, expm1<double>>;
    case Op::asin: return loop<double, Op::asin, asin<double>>;
    case Op::acos: return loop<double, Op::acos, acos<double>>;
    case Op::atan: return loop<double, Op::atan, atan<double>>;
    case Op::log: return loop<double, Op::log, log<double>>;
    case Op::tanh: return loop<double, Op::tanh, tanh<double>>;
    case Op::sigmoid: return loop<double, Op::sigmoid, sigmoid<double>>;
    default: return find_for_both<double>(op);
  }
}
// clang-format on
#endif

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE::doubles

namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {
ElementLoop function_loop(ScalarOp op, DType dtype) { return doubles::find(op, dtype); }
}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(function_loop);
ElementLoop find_function(ScalarOp op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(function_loop)(op, dtype);
}

}  // namespace headrace::kernels::cpu
#endif
