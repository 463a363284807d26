// The inner loops of elementwise programs.

#include "base/simd_targets.hpp"
#include "kernels/cpu/scalar_loops.hpp"
#include "kernels/cpu/simd/functions.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/elements.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.hpp"
#include "kernels/cpu/simd/narrow-inl.hpp"
#include "kernels/cpu/simd/transposes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

// Reads an operand a vector at a time, staying in place if it is one repeated value.
template <class T>
class Reader {
 public:
  HWY_INLINE explicit Reader(const LoopInput& input)
      : data_(static_cast<const T*>(input.data)), index_mask_(-input.step) {}

  HWY_INLINE const T* at(Index index) const { return data_ + (index & index_mask_); }

 private:
  const T* data_;
  Index index_mask_;
};

template <Vector (*Function)(Vector)>
HWY_FLATTEN void unary(const LoopInput* inputs, void* output, Index count) {
  const Reader<float> x(inputs[0]);
  map_vectors(
      count, [&](Index i, auto access) HWY_ATTR { return access.load(x.at(i)); },
      [](Vector value) HWY_ATTR { return Function(value); }, static_cast<float*>(output));
}

template <Vector (*Function)(Vector, Vector)>
HWY_FLATTEN void binary(const LoopInput* inputs, void* output, Index count) {
  const Reader<float> a(inputs[0]), b(inputs[1]);
  map_vectors(
      count,
      [&](Index i, auto access)
          HWY_ATTR { return Function(access.load(a.at(i)), access.load(b.at(i))); },
      [](Vector value) HWY_ATTR { return value; }, static_cast<float*>(output));
}

template <ScalarOp Op>
HWY_FLATTEN void compare(const LoopInput* inputs, void* output, Index count) {
  const Reader<float> a(inputs[0]), b(inputs[1]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const Vector x = access.load(a.at(i)), y = access.load(b.at(i));
    const auto holds = Op == ScalarOp::equal ? x == y : (Op == ScalarOp::less ? x < y : x <= y);
    const auto ones = hn::IfThenElseZero(hn::RebindMask(Integers(), holds), hn::Set(Integers(), 1));
    std::uint8_t bytes[lanes];
    hn::StoreU(hn::DemoteTo(Bytes(), ones), Bytes(), bytes);
    std::memcpy(static_cast<std::uint8_t*>(output) + i, bytes, access.count);
  });
}

HWY_FLATTEN void select(const LoopInput* inputs, void* output, Index count) {
  const Reader<std::uint8_t> condition(inputs[0]);
  const Reader<float> yes(inputs[1]), no(inputs[2]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    std::uint8_t bytes[lanes] = {};
    std::memcpy(bytes, condition.at(i), access.count);
    const auto holds = hn::PromoteTo(Integers(), hn::LoadU(Bytes(), bytes)) > hn::Zero(Integers());
    access.store(hn::IfThenElse(hn::RebindMask(Floats(), holds), access.load(yes.at(i)),
                                access.load(no.at(i))),
                 static_cast<float*>(output) + i);
  });
}

HWY_FLATTEN void leak(const LoopInput* inputs, void* output, Index count) {
  const Reader<float> x(inputs[0]), bound(inputs[1]), slope(inputs[2]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const Vector value = access.load(x.at(i));
    access.store(
        hn::IfThenElse(value < access.load(bound.at(i)), value * access.load(slope.at(i)), value),
        static_cast<float*>(output) + i);
  });
}

// It truncates and saturates, and NaN gives 0.
template <class T>
HWY_INLINE Words to_integer(Vector x) {
  const Vector low = splat(std::numeric_limits<T>::min()),
               high = splat(std::numeric_limits<T>::max());
  return hn::ConvertTo(Integers(),
                       hn::IfThenZeroElse(hn::IsNaN(x), at_most(at_least(x, low), high)));
}

template <class T, Vector (*Widen)(Words) = from_integer>
HWY_FLATTEN void to_floats(const LoopInput* inputs, void* output, Index count) {
  const Reader<T> x(inputs[0]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    access.store(Widen(load_words(x.at(i), access)), static_cast<float*>(output) + i);
  });
}

template <class T, Words (*Narrow)(Vector) = to_integer<T>>
HWY_FLATTEN void from_floats(const LoopInput* inputs, void* output, Index count) {
  const hn::Rebind<T, Floats> tag;
  const Reader<float> x(inputs[0]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const auto narrow = hn::DemoteTo(tag, Narrow(access.load(x.at(i))));
    T* const to = static_cast<T*>(output) + i;
    if (access.count == lanes) return hn::StoreU(narrow, tag, to);
    T part[lanes];
    hn::StoreU(narrow, tag, part);
    std::memcpy(to, part, access.count * sizeof(T));
  });
}

HWY_FLATTEN void to_words(const LoopInput* inputs, void* output, Index count) {
  const Reader<float> x(inputs[0]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const Vector value = access.load(x.at(i));
    // Highway's conversion saturates.
    access.store_words(hn::ConvertTo(Integers(), hn::IfThenZeroElse(hn::IsNaN(value), value)),
                       static_cast<std::int32_t*>(output) + i);
  });
}

// Where the processor has an instruction for it, this is one.
HWY_INLINE Words round_to_f16(Vector x) {
#if HWY_TARGET == HWY_AVX3
  return Words{_mm512_maskz_cvtepu16_epi32(
      0xFFFF, _mm512_maskz_cvtps_ph(0xFFFF, x.raw, _MM_FROUND_TO_NEAREST_INT))};
#elif HWY_TARGET == HWY_AVX2
  return Words{_mm256_cvtepu16_epi32(_mm256_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT))};
#else
  return to_f16(x);
#endif
}

HWY_FLATTEN void quantize(const LoopInput* inputs, void* output, Index count) {
  const Reader<float> x(inputs[0]), scale(inputs[1]), zero_point(inputs[2]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const Vector steps = access.load(x.at(i)) / access.keep(access.load(scale.at(i)), splat(1));
    const Vector whole = (steps + splat(rounder)) - splat(rounder) + access.load(zero_point.at(i));
    const Vector bounded = at_most(hn::IfThenElseZero(whole > zero(), whole), splat(255));
    store_bytes(bits_of(bounded + splat(rounder)), static_cast<std::uint8_t*>(output) + i, access);
  });
}

HWY_FLATTEN void dequantize(const LoopInput* inputs, void* output, Index count) {
  const Reader<std::uint8_t> x(inputs[0]);
  const Reader<float> scale(inputs[1]), zero_point(inputs[2]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    const Vector steps = from_integer(load_words(x.at(i), access)) - access.load(zero_point.at(i));
    access.store(steps * access.load(scale.at(i)), static_cast<float*>(output) + i);
  });
}

template <DType Stored, Vector (*Widen)(Words)>
HWY_FLATTEN void from_halves(const LoopInput* inputs, void* output, Index count) {
  const Reader<std::uint16_t> x(inputs[0]);
  for_each_vector(count, [&](Index i, auto access) HWY_ATTR {
    access.store(
        access.count == lanes ? load_floats<Stored>(x.at(i)) : Widen(load_words(x.at(i), access)),
        static_cast<float*>(output) + i);
  });
}

HWY_INLINE Vector from_flag(Words byte) { return hn::Min(from_integer(byte), splat(1)); }

// The compiler makes this target's vectors of the inner loop, since its length is fixed and
// the two types cannot alias.
template <class From, class To>
void plain_cast(const LoopInput* inputs, void* output, Index count) {
  const Reader<From> x(inputs[0]);
  auto* const results = static_cast<To*>(output);
  Index first = 0;
  for (; first + max_lanes <= count; first += max_lanes) {
    const From* const values = x.at(first);
    for (Index i = 0; i < max_lanes; ++i) results[first + i] = static_cast<To>(values[i]);
  }
  for (; first < count; ++first) results[first] = static_cast<To>(*x.at(first));
}

ElementLoop find_cast(DType from, DType to) {
  using Half = std::uint16_t;
  if (from == DType::i64 && to == DType::i32) return plain_cast<std::int64_t, std::int32_t>;
  if (from == DType::i32 && to == DType::i64) return plain_cast<std::int32_t, std::int64_t>;
  if (from != DType::f32 && to != DType::f32) return nullptr;
  const bool widens = to == DType::f32;
  switch (widens ? from : to) {
      // clang-format off
    case DType::boolean: return widens ? to_floats<std::uint8_t, from_flag> : nullptr;
    case DType::u8: return widens ? to_floats<std::uint8_t> : from_floats<std::uint8_t>;
    case DType::i8: return widens ? to_floats<std::int8_t> : from_floats<std::int8_t>;
    case DType::i16: return widens ? to_floats<std::int16_t> : from_floats<std::int16_t>;
    case DType::i32: return widens ? to_floats<std::int32_t> : to_words;
    case DType::f64: return widens ? plain_cast<double, float> : plain_cast<float, double>;
    case DType::f16: return widens ? from_halves<DType::f16, from_f16> : from_floats<Half, round_to_f16>;
    case DType::bf16: return widens ? to_floats<Half, from_bf16> : from_floats<Half, to_bf16>;
    default: return nullptr;
      // clang-format on
  }
}

HWY_INLINE Vector negate(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector absolute(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector relu(Vector x) { return at_least(x, zero()); }
HWY_INLINE Vector sign(Vector x) {
  return hn::IfThenElse(hn::Abs(x) > zero(), hn::CopySignToAbs(splat(1), x), x);
}
HWY_INLINE Vector reciprocal(Vector x) { return splat(1) / x; }
HWY_INLINE Vector square(Vector x) { return x * x; }
HWY_INLINE Vector cube(Vector x) { return x * x * x; }
HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector subtract(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector multiply(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector divide(Vector a, Vector b) { return a / b; }

// The portable targets only approximate these, so there the scalar loops serve.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
#define HEADRACE_EXACT_ROUNDING 1
HWY_INLINE Vector round_down(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector round_up(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector round_to_even(Vector x) { return hn::Round(x); }
HWY_INLINE Vector square_root(Vector x) { return hn::Sqrt(x); }
#endif

void power(const LoopInput* inputs, void* output, Index count) {
  const Reader<float> exponent(inputs[1]);
  // Norms and activations that are spelled out raise to these two, and to little else.
  if (inputs[1].step == 0 && *exponent.at(0) == 2) return unary<square>(inputs, output, count);
  if (inputs[1].step == 0 && *exponent.at(0) == 3) return unary<cube>(inputs, output, count);
  const ElementLoop general = find_function(ScalarOp::power, DType::f32);
  (general ? general : find_scalar_loop(ScalarOp::power, DType::f32))(inputs, output, count);
}

ElementLoop find_loop(ScalarOp op) {
  switch (op) {
      // clang-format off
    case ScalarOp::negate: return unary<negate>;
    case ScalarOp::abs: return unary<absolute>;
    case ScalarOp::sign: return unary<sign>;
    case ScalarOp::relu: return unary<relu>;
#ifdef HEADRACE_EXACT_ROUNDING
#undef HEADRACE_EXACT_ROUNDING
    case ScalarOp::floor: return unary<round_down>;
    case ScalarOp::ceil: return unary<round_up>;
    case ScalarOp::round: return unary<round_to_even>;
    case ScalarOp::sqrt: return unary<square_root>;
    case ScalarOp::asin: return unary<asin>;
    case ScalarOp::acos: return unary<acos>;
#endif
    case ScalarOp::reciprocal: return unary<reciprocal>;
    case ScalarOp::exp: return unary<exp>;
    case ScalarOp::log: return unary<log>;
    case ScalarOp::expm1: return unary<expm1>;
    case ScalarOp::atan: return unary<atan>;
    case ScalarOp::tanh: return unary<tanh>;
    case ScalarOp::erf: return unary<erf>;
    case ScalarOp::sigmoid: return unary<sigmoid>;
    case ScalarOp::gelu: return unary<gelu>;
    case ScalarOp::gelu_tanh: return unary<gelu_tanh>;
    case ScalarOp::add: return binary<add>;
    case ScalarOp::subtract: return binary<subtract>;
    case ScalarOp::multiply: return binary<multiply>;
    case ScalarOp::divide: return binary<divide>;
    case ScalarOp::power: return power;
    case ScalarOp::min: return binary<minimum>;
    case ScalarOp::max: return binary<maximum>;
    case ScalarOp::equal: return compare<ScalarOp::equal>;
    case ScalarOp::less: return compare<ScalarOp::less>;
    case ScalarOp::less_equal: return compare<ScalarOp::less_equal>;
    case ScalarOp::select: return select;
    case ScalarOp::quantize: return quantize;
    case ScalarOp::dequantize: return dequantize;
    default: return nullptr;
      // clang-format on
  }
}

const ElementRoutines* table() {
  static constexpr ElementRoutines routines{.find_loop = find_loop,
                                            .find_cast = find_cast,
                                            .leak = leak,
                                            .transpose = transpose,
                                            .transpose_bytes = transpose_bytes};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const ElementRoutines& element_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
