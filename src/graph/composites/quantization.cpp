// The decompositions compute on the integers with the floating-point kernels.

#include "graph/composites/quantization.hpp"

#include <cmath>

#include "base/division.hpp"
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

// The cast saturates. NaN gives the lowest code, signed or not.
Value quantized(const Value& steps, const Value& zero, DType dtype) {
  const Value whole = round(widened(steps));
  const Value code = zero ? whole + as(zero, whole.dtype()) : whole;
  return cast(is_signed_integer(dtype) ? where(is_nan(code), -HUGE_VAL, code) : code, dtype);
}

Index depth_axis(const ir::Type& b) { return std::max<Index>(b.rank() - 2, 0); }

Value steps_of(const Quantize& op, const Values& in) {
  return as(in[0], op.precision) / as(spread(in[1], in[0], op.axis, op.block), op.precision);
}

Value scaled_codes(const Value& x, const Value& scale, const Value& zero) {
  return centred(x, zero, wide_type(scale)) * widened(scale);
}

bool is_one_number(const Value& x) { return type_of(x).element_count() == 1; }

void require_sizes(const Value& x, std::string_view what, const Indices& sizes) {
  const ir::Type type = type_of(x);
  if (type.ranked && !ir::may_be_equal(type.sizes, sizes)) {
    reject("{} must be {}, but are {}", what, ir::describe_sizes(sizes),
           ir::describe_sizes(type.sizes));
  }
}

void check_parameters(const Dequantize& op, const Values& in) {
  for (const Value& parameter : {in[1], in[2]}) {
    if (parameter && !is_one_number(parameter))
      require_sizes(parameter, "the scales and zero points", op.parameter_sizes(sizes_of(in[0])));
  }
}

// Each block gets an axis of its own, along which its parameters broadcast.
Value scaled_blocks(const Dequantize& op, const Values& in) {
  check_parameters(op, in);
  const Index axis = axis_of(in[0], op.axis);
  Indices sizes = sizes_of(in[0]);
  const Index size = sizes[axis], block = std::clamp<Index>(size, 1, op.block);
  const Index padding = round_up(size, block) - size;
  sizes[axis] = divide_up(size, block);
  sizes.insert(sizes.begin() + axis + 1, block);
  const auto per_block = [&](const Value& parameter) {
    if (!parameter) return parameter;
    return is_one_number(parameter) ? reshape(parameter, Shape())
                                    : unsqueeze(parameter, {axis + 1});
  };
  const Value codes = reshape(pad_axis(in[0], axis, 0, padding), sizes);
  const Value all = merge_with_next(scaled_codes(codes, per_block(in[1]), per_block(in[2])), axis);
  return padding == 0 ? all : slice(all, axis, 0, size);
}

// The most bits that a digit of the filters may have, if a sum of that many products with 9-bit
// integers is to fit the 24 bits of an f32. It is 0 if not even one may.
int exact_digit_bits(Index terms) {
  int bits = 8;
  while (bits > 0 && terms > (1 << 24) / (255 * ((1 << bits) - 1))) --bits;
  return bits;
}

}  // namespace

Value Quantize::decompose(const Values& in) const {
  return quantized(steps_of(*this, in), spread(in[2], in[0], axis, block), dtype);
}

Value Quantize::encoded(const Values& in, Encoding encoding) const {
  if (is_integer(dtype)) return encoding.nearest(composite(*this, in));
  const Value steps = as(steps_of(*this, in), dtype);
  return encoding.nearest(in[2] ? steps + spread(in[2], in[0], axis, block) : steps);
}

Value Dequantize::decompose(const Values& in) const {
  if (block > 0) return as(scaled_blocks(*this, in), dtype);
  return as(scaled_codes(in[0], spread(in[1], in[0], axis), spread(in[2], in[0], axis)), dtype);
}

Indices Dequantize::parameter_sizes(Indices sizes) const {
  Index& size = sizes[ir::normalize_axis(axis, std::ssize(sizes))];
  if (block <= 0) return {size};
  size = divide_up(size, std::clamp<Index>(size, 1, block));
  return sizes;
}

Value Dequantize::gathered(const Values& in, const Value& indices, Index gather_axis) const {
  check_parameters(*this, in);
  const Index rank = rank_of(in[0]), own = axis_of(in[0], axis);
  const Index taken = axis_of(in[0], gather_axis);
  const auto parameter = [&](const Value& all) {
    if (!all || is_one_number(all) || (block <= 0 && own != taken)) return all;
    if (own != taken) return gather_encoded(all, indices, taken);
    if (block <= 0) return gather(along(all, own, rank), indices);
    const Value wide = as(indices, DType::i64);
    const Value places = where(less(wide, 0), wide + sizes_of(in[0])[own], wide);
    return gather_encoded(all, places / block, taken);
  };
  // The indices may have any rank, so an axis behind them counts from the end. Parameters that they
  // have picked broadcast against the result, as a list does along the last axis.
  const Dequantize op = own == taken ? Dequantize{dtype, -1}
                                     : Dequantize{dtype, own < taken ? own : own - rank, block};
  return composite(op, {gather_encoded(in[0], indices, taken), parameter(in[1]), parameter(in[2])});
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

Value IntegerMatmul::decompose(const Values& in) {
  // A sum of this many products of 9-bit integers fits the 24 bits of an f32.
  constexpr Index most_terms = 256;
  const Value a = centred(in[0], spread(in[2], in[0], -2)), b = centred(in[1], in[3]);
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

// Where the sums could round, the filters are cut into digits that are convolved one by one.
Value IntegerConvolution::decompose(const Values& in) const {
  for (const Value& each : in) {
    if (each && each.dtype() != DType::u8 && each.dtype() != DType::i8)
      reject("expected u8 or i8, got {}", to_string(each.dtype()));
  }
  const int bits = exact_digit_bits(ir::product(part_of(sizes_of(in[1]), 1)));
  const DType dtype = bits > 0 ? DType::f32 : DType::f64;
  const Value x = centred(in[0], in[2], dtype);
  const Value filters = centred(in[1], spread(in[3], in[1], 0), DType::i32);
  const auto sums = [&](const Value& digits) {
    return cast(round(convolve(x, cast(digits, dtype), {}, window, groups)), DType::i32);
  };
  if (bits == 0 || bits == 8) return sums(filters);
  Value total = sums(fmod(filters, 1 << bits));
  for (int shift = bits; shift < 8; shift += bits)
    total = total + sums(fmod(filters / (1 << shift), 1 << bits)) * (1 << shift);
  return total;
}

Value QuantizedConvolution::decompose(const Values& in) const {
  Value sums = composite(IntegerConvolution{window, groups}, {in[0], in[3], in[2], in[5]});
  if (in[8]) sums = sums + per_channel(in[8], sums);
  const Value scale = widened(in[1]) * widened(spread(in[4], sums, 1)) / widened(in[6]);
  return quantized(cast(sums, scale.dtype()) * scale, in[7], in[7].dtype());
}

Value BlockMatmul::decompose(const Values& in) const {
  if (in[1].dtype() != DType::u8)
    reject("the codes must be u8, but are {}", to_string(in[1].dtype()));
  const Index n = sizes_of(in[1], 3, "the codes")[0], blocks = divide_up(k, block);
  require_sizes(in[1], "the codes", {n, blocks, block * bits / 8});
  const auto per_block = [&](const Value& parameter, std::string_view what) {
    require_sizes(parameter, what, {n, blocks});
    return reshape(parameter, {n, blocks, 1, 1});
  };
  const Value zero =
      in[3] ? per_block(in[3], "the zero points") : scalar(in[1], DType::f32, 1 << (bits - 1));
  // On four axes, so that unpacking and scaling are one launch.
  const Value weights = scaled_codes(bit_fields(in[1], bits), per_block(in[2], "the scales"), zero);
  const Value columns = slice(reshape(weights, {n, blocks * block}), 1, 0, k);
  wide_type(in[0]);  // Refuses integers.
  return matmul(in[0], as(transpose(columns), in[0].dtype()));
}

Quantized dynamically_quantized(const Value& x) {
  const Values results = composite_results(define(DynamicQuantize{}), {widened(x)});
  return {results[0], results[1], results[2]};
}

Value scaled_product(const Quantized& a, const Quantized& b) {
  const Value sums = composite(IntegerMatmul{}, {a.bytes, b.bytes, a.zero, b.zero});
  return cast(sums, DType::f32) * (widened(a.scale) * widened(b.scale));
}

}  // namespace headrace::compose
