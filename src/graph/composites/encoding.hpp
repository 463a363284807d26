#pragma once

// Numbers of 2, 4 or 8 bits that have no `DType`. They lie packed in bytes until they are used.
// graph/api/composite.hpp says what the members are for.

#include "graph/api/composite.hpp"

namespace headrace::compose {

struct Encoding {
  /// `nf4` and `fp4` are bitsandbytes'. The other floats are named by exponent and mantissa.
  HEADRACE_NAMED_ENUM(Kind, uint2, int2, uint4, int4, e2m1, nf4, fp4, e4m3fn, e4m3fnuz, e5m2,
                      e5m2fnuz, e8m0);

  Kind kind{};

  /// The unsigned integers of 2 or 4 bits.
  static Encoding unsigned_of(Index bits) { return {bits == 2 ? Kind::uint2 : Kind::uint4}; }

  Index bits() const { return kind <= Kind::int2 ? 2 : kind <= Kind::fp4 ? 4 : 8; }
  /// The type that holds its numbers exactly: u8, i8 or f32.
  DType dtype() const;
  /// The bytes that hold so many numbers.
  Index bytes(Index count) const;
  /// Rounds `x`, which has the type `dtype()`, to the nearest number of the encoding, and
  /// saturates. It does not work for `nf4`, `fp4` or `e8m0`.
  Value nearest(const Value& x) const;
  HEADRACE_ATTRIBUTES(Encoding, kind);
};

/// (u8 [..., bytes]): the numbers [..., count], or one number for rank 0. Each row starts a byte,
/// and a byte holds its first number in its lowest bits, except that bitsandbytes starts at the
/// top.
struct Decode {
  Encoding encoding;
  Index count = 1;

  ir::Type infer(const ir::Operands& in) const;
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(Decode, encoding, count);
};

/// The fields of `bits` bits in the lowest `width` bits of each u8, along a new last axis.
Value bit_fields(const Value& bytes, Index bits, Index width = 8);

/// `gather`, which for the result of a `Decode` takes the bytes and decodes only those. The rank of
/// `x` must be known.
Value gather_encoded(const Value& x, const Value& indices, Index axis);

}  // namespace headrace::compose
