#pragma once

#include <cstdint>
#include <type_traits>

#include "headrace/dtype.hpp"

namespace headrace {

/// Calls `function(std::type_identity<T>{})` with the C++ type of `dtype`.
template <class Function>
decltype(auto) dispatch(DType dtype, Function&& function) {
  switch (dtype) {
    case DType::boolean:
      return function(std::type_identity<bool>{});
    case DType::i8:
      return function(std::type_identity<std::int8_t>{});
    case DType::i16:
      return function(std::type_identity<std::int16_t>{});
    case DType::i32:
      return function(std::type_identity<std::int32_t>{});
    case DType::i64:
      return function(std::type_identity<std::int64_t>{});
    case DType::u8:
      return function(std::type_identity<std::uint8_t>{});
    case DType::u16:
      return function(std::type_identity<std::uint16_t>{});
    case DType::u32:
      return function(std::type_identity<std::uint32_t>{});
    case DType::u64:
      return function(std::type_identity<std::uint64_t>{});
    case DType::f16:
      return function(std::type_identity<Float16>{});
    case DType::bf16:
      return function(std::type_identity<BFloat16>{});
    case DType::f32:
      return function(std::type_identity<float>{});
    case DType::f64:
      break;
  }
  return function(std::type_identity<double>{});
}

}  // namespace headrace
