#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "headrace/export.hpp"

namespace headrace {

/// The type of a tensor's elements. A `boolean` takes one byte, 0 or 1.
enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64
};

/// An IEEE 754 half-precision number, for storage. Conversion rounds to nearest, ties to even.
struct HEADRACE_API Float16 {
  std::uint16_t bits = 0;

  Float16() = default;
  explicit Float16(double value);
  explicit operator float() const;
};

/// The upper half of a `float`, for storage. Conversion rounds to nearest, ties to even.
struct HEADRACE_API BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(double value);
  explicit operator float() const;
};

namespace detail {

struct DTypeTraits {
  enum class Kind : std::uint8_t { boolean, signed_integer, unsigned_integer, floating };

  DType dtype;
  std::string_view name;
  Kind kind;
  std::uint8_t bytes;
  std::uint8_t precision = 0;  ///< The bits of a float's significand, with the hidden one.
};

/// One row for each type, at the index of its value.
inline constexpr auto dtype_table = [] {
  using enum DTypeTraits::Kind;
  return std::to_array<DTypeTraits>({
      {DType::boolean, "bool", boolean, 1},
      {DType::i8, "i8", signed_integer, 1},
      {DType::i16, "i16", signed_integer, 2},
      {DType::i32, "i32", signed_integer, 4},
      {DType::i64, "i64", signed_integer, 8},
      {DType::u8, "u8", unsigned_integer, 1},
      {DType::u16, "u16", unsigned_integer, 2},
      {DType::u32, "u32", unsigned_integer, 4},
      {DType::u64, "u64", unsigned_integer, 8},
      {DType::f16, "f16", floating, 2, 11},
      {DType::bf16, "bf16", floating, 2, 8},
      {DType::f32, "f32", floating, 4, 24},
      {DType::f64, "f64", floating, 8, 53},
  });
}();

constexpr const DTypeTraits& traits_of(DType dtype) {
  return dtype_table[static_cast<std::size_t>(dtype)];
}

}  // namespace detail

/// "f32", "i64", "bool" and so on.
constexpr std::string_view to_string(DType dtype) { return detail::traits_of(dtype).name; }

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) { return detail::traits_of(dtype).bytes; }

constexpr bool is_floating(DType dtype) {
  return detail::traits_of(dtype).kind == detail::DTypeTraits::Kind::floating;
}
constexpr bool is_signed_integer(DType dtype) {
  return detail::traits_of(dtype).kind == detail::DTypeTraits::Kind::signed_integer;
}
constexpr bool is_integer(DType dtype) {
  return is_signed_integer(dtype) ||
         detail::traits_of(dtype).kind == detail::DTypeTraits::Kind::unsigned_integer;
}

/// The C++ types that a tensor can hold.
template <class T>
concept Element =
    (std::is_integral_v<T> && sizeof(T) <= 8) || std::is_same_v<T, float> ||
    std::is_same_v<T, double> || std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::bf16;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  } else if constexpr (sizeof(T) == 1) {
    return std::is_signed_v<T> ? DType::i8 : DType::u8;
  } else if constexpr (sizeof(T) == 2) {
    return std::is_signed_v<T> ? DType::i16 : DType::u16;
  } else if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? DType::i32 : DType::u32;
  } else {
    return std::is_signed_v<T> ? DType::i64 : DType::u64;
  }
}

}  // namespace headrace
