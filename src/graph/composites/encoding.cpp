#include "graph/composites/encoding.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "base/division.hpp"

namespace headrace::compose {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// A sign, an exponent and a mantissa.
struct SmallFloat {
  int mantissa_bits = 0, bias = 0;
  double largest = 0;
};

SmallFloat small_float(Encoding::Kind kind) {
  using enum Encoding::Kind;
  if (kind == e2m1) return {1, 1, 6};
  if (kind == e4m3fn) return {3, 7, 448};
  if (kind == e4m3fnuz) return {3, 8, 240};
  return {2, kind == e5m2 ? 15 : 16, 57344};
}

double float_of_code(Encoding encoding, int code) {
  using enum Encoding::Kind;
  // Quantiles of the normal distribution, from the QLoRA paper.
  constexpr std::array normal{-1.0,        -0.69619280, -0.52507305, -0.39491749,
                              -0.28444138, -0.18477343, -0.09105004, 0.0,
                              0.07958030,  0.16093020,  0.24611230,  0.33791524,
                              0.44070983,  0.56261700,  0.72295684,  1.0};
  constexpr std::array twelfths{0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0};
  const Encoding::Kind kind = encoding.kind;
  if (kind == nf4) return normal.at(code);
  if (kind == e8m0) return code == 255 ? not_a_number : std::ldexp(1.0, code - 127);
  const int sign_bit = 1 << (encoding.bits() - 1), rest = code % sign_bit;
  const double sign = code < sign_bit ? 1 : -1;
  if (kind == fp4) return sign * twelfths.at(rest) / 12;
  if (code == sign_bit && (kind == e4m3fnuz || kind == e5m2fnuz)) return not_a_number;

  const auto [mantissa_bits, bias, largest] = small_float(kind);
  const int one = 1 << mantissa_bits, exponent = rest / one, mantissa = rest % one;
  const double size = std::ldexp(exponent == 0 ? mantissa : one + mantissa,
                                 std::max(exponent, 1) - bias - mantissa_bits);
  if (size <= largest) return sign * size;
  return mantissa == 0 ? sign * std::numeric_limits<double>::infinity() : not_a_number;
}

// The floats of each byte, along a new last axis.
Value looked_up(const Value& bytes, Encoding encoding) {
  const bool top_first =
      encoding.kind == Encoding::Kind::nf4 || encoding.kind == Encoding::Kind::fp4;
  const int bits = static_cast<int>(encoding.bits());
  std::vector<double> table;
  for (int byte = 0; byte < 256; ++byte) {
    for (int shift = 0; shift < 8; shift += bits) {
      const int code = (byte >> (top_first ? 8 - bits - shift : shift)) % (1 << bits);
      table.push_back(float_of_code(encoding, code));
    }
  }
  return gather(numbers(bytes, DType::f32, table, {256, 8 / bits}), cast(bytes, DType::i32));
}

}  // namespace

DType Encoding::dtype() const {
  if (kind > Kind::int4) return DType::f32;
  return kind == Kind::int2 || kind == Kind::int4 ? DType::i8 : DType::u8;
}

Index Encoding::bytes(Index count) const { return divide_up(count, 8 / bits()); }

Value Encoding::nearest(const Value& x) const {
  const Index codes = Index{1} << bits();
  if (dtype() == DType::u8) return minimum(x, codes - 1);
  if (dtype() == DType::i8) return clip(x, -codes / 2, codes / 2 - 1);
  constexpr std::uint32_t exponent_of_f32 = 0x7F800000;
  const auto [mantissa_bits, bias, largest] = small_float(kind);
  const Value bounded = clip(x, -largest, largest);
  const Value power =
      node(ir::BitCast{DType::f32},
           {bitwise_and(node(ir::BitCast{DType::u32}, {bounded}), exponent_of_f32)});
  const Value step = maximum(power, std::ldexp(1.0, 1 - bias)) * std::ldexp(1.0, -mantissa_bits);
  return round(bounded / step) * step;
}

ir::Type Decode::infer(const ir::Operands& in) const {
  ir::Type type{encoding.dtype(), in[0].sizes, in[0].ranked};
  if (type.rank() > 0) type.sizes.back() = count;
  return type;
}

Value Decode::decompose(const Values& in) const {
  const DType dtype = encoding.dtype();
  Value all = dtype == DType::f32 ? looked_up(in[0], encoding) : bit_fields(in[0], encoding.bits());
  if (dtype == DType::i8) {
    const Index sign_bit = Index{1} << (encoding.bits() - 1);
    all = cast(bitwise_xor(all, sign_bit), dtype) - sign_bit;
  }
  const Index rank = rank_of(in[0]);
  if (rank == 0) return pick(all, 0, 0);
  if (sizes_of(in[0]).back() != encoding.bytes(count)) {
    reject("a row of {} numbers of {} bits takes {} bytes, but the bytes are {}", count,
           encoding.bits(), encoding.bytes(count), ir::describe_sizes(sizes_of(in[0])));
  }
  all = merge_with_next(all, rank - 1);
  return sizes_of(all).back() == count ? all : slice(all, -1, 0, count);
}

Value bit_fields(const Value& bytes, Index bits, Index width) {
  Value whole = unsqueeze(bytes, {-1});
  if (bits == width) return whole;
  std::vector<double> shifts;
  for (Index shift = 0; shift < width; shift += bits) shifts.push_back(static_cast<double>(shift));
  return bitwise_and(shift_right(whole, numbers(bytes, DType::u8, shifts, {width / bits})),
                     (1 << bits) - 1);
}

Value gather_encoded(const Value& x, const Value& indices, Index axis) {
  detail::GraphState& graph = detail::GraphState::of(x);
  const ir::Node& source = graph.program[graph.id(x)];
  const auto* decode = composite_of<Decode>(source);
  axis = axis_of(x, axis);
  if (decode == nullptr || axis == rank_of(x) - 1) return gather(x, indices, axis);
  return composite(*decode, {gather(graph.value(source.operands[0]), indices, axis)});
}

}  // namespace headrace::compose
