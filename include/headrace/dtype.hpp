#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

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
struct Float16 {
  std::uint16_t bits = 0;

  Float16() = default;
  explicit Float16(double value);
  explicit operator float() const;
};

/// The upper half of a `float`, for storage. Conversion rounds to nearest, ties to even.
struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(double value);
  explicit operator float() const;
};

/// "f32", "i64", "bool" and so on.
std::string_view to_string(DType dtype);

/// Bytes per element.
constexpr std::size_t size_of(DType dtype) {
  constexpr std::size_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return sizes[static_cast<std::size_t>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f64; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::i8 && dtype <= DType::u64; }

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
