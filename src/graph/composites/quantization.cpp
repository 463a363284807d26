// The decompositions compute on the integers with the floating-point kernels.

#include "graph/composites/quantization.hpp"

#include "graph/api/windows.hpp"

namespace headrace::compose {
namespace {

/// (scale or zero point, x): shaped to broadcast against x.
struct SpreadParameter {
  Index axis = 0;

  static bool is_ready(const ir::Operands& in) { return in[0].is_static(); }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[0].dtype); }
  Value decompose(const Values& in) const {
    const ir::Type type = type_of(in[0]);
    if (type.element_count() == 1) return reshape(in[0], Shape());
    return type.rank() == 1 ? along(in[0], axis, in[1]) : in[0];
  }
  HEADRACE_ATTRIBUTES(SpreadParameter, axis);
};

Value spread(const Value& parameter, const Value& x, Index axis, Index block = 0) {
  if (!parameter) return parameter;
  if (block > 0) return gather(parameter, iota(size_along(x, axis)) / block, axis);
  return written_out(SpreadParameter{axis}, {parameter, x});
}

Value centred(const Value& x, const Value& zero, DType dtype = DType::f32) {
  return zero ? as(x, dtype) - as(zero, dtype) : as(x, dtype);
}

// The cast saturates.
Value quantized(const Value& steps, const Value& zero, DType dtype) {
  const Value whole = round(widened(steps));
  return cast(zero ? whole + as(zero, whole.dtype()) : whole, dtype);
}

Index depth_axis(const ir::Type& b) { return std::max<Index>(b.rank() - 2, 0); }

Value centred_filters(const Value& filters, const Value& zero, DType dtype) {
  return centred(filters, spread(zero, filters, 0), dtype);
}

}  // namespace

Value Quantize::decompose(const Values& in) const {
  const Value steps = as(in[0], precision) / as(spread(in[1], in[0], axis, block), precision);
  return quantized(steps, spread(in[2], in[0], axis, block), dtype);
}

Value Dequantize::decompose(const Values& in) const {
  const Value scale = widened(spread(in[1], in[0], axis, block));
  return as(centred(in[0], spread(in[2], in[0], axis, block), scale.dtype()) * scale, dtype);
}

Values DynamicQuantize::decompose(const Values& in) {
  const Value low = minimum(min(in[0]), 0), range = maximum(max(in[0]), 0) - low;
  const Value scale = where(equal(range, 0), 1, range / 255);
  const Value zero = cast(round(-low / scale), DType::u8);
  return {quantized(in[0] / scale, zero, DType::u8), scale, zero};
}

bool IntegerMatmul::is_ready(const ir::Operands& in) {
  return in[1].is_static() || (in[1].rank() > 0 && ir::is_known(in[1].sizes[depth_axis(in[1])]));
}

Value IntegerMatmul::centred_rows(const Value& a, const Value& zero) {
  return centred(a, spread(zero, a, -2));
}

Value IntegerMatmul::decompose(const Values& in) {
  // A sum of this many products of 9-bit integers fits the 24 bits of an f32.
  constexpr Index most_terms = 256;
  const Value a = centred_rows(in[0], in[2]), b = centred(in[1], in[3]);
  const ir::Type type = type_of(in[1]);
  const Index depth = type.rank() > 0 ? type.sizes[depth_axis(type)] : 0;
  if (depth <= most_terms) return cast(matmul(a, b), DType::i32);
  Value total;
  for (Index first = 0; first < depth; first += most_terms) {
    // The last parts run to the end, so that sizes which differ are still an error.
    const Index end = first + most_terms < depth ? first + most_terms : INT64_MAX;
    const Value rows = slice(b, type.rank() > 1 ? -2 : -1, first, end);
    const Value part = cast(matmul(slice(a, -1, first, end), rows), DType::i32);
    total = total ? total + part : part;
  }
  return total;
}

Value QuantizedMatmul::decompose(const Values& in) {
  const Value sums = composite(IntegerMatmul{}, {in[0], in[3], in[2], in[5]});
  const Value scale = widened(spread(in[1], in[0], -2)) * widened(in[4]) / widened(in[6]);
  return quantized(cast(sums, scale.dtype()) * scale, in[7], in[7].dtype());
}

Value IntegerConvolution::decompose(const Values& in) const {
  const Value sums = convolve(centred(in[0], in[2], DType::f64),
                              centred_filters(in[1], in[3], DType::f64), {}, window, groups);
  return cast(round(sums), DType::i32);
}

Value QuantizedConvolution::decompose(const Values& in) const {
  const Value sums = convolve(centred(in[0], in[2]), centred_filters(in[3], in[5], DType::f32),
                              in[8] ? as(in[8], DType::f32) : Value(), window, groups);
  return quantized(sums * (in[1] * spread(in[4], sums, 1) / in[6]), in[7], in[7].dtype());
}

}  // namespace headrace::compose
