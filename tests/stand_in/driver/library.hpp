#pragma once

// What the stand-ins for cuBLASLt and cuDNN have in common.

#include <cstdint>

#include "stand_in/driver/memory.hpp"
#include "stand_in/narrow.hpp"

namespace stand_in {

enum class FloatType { f32, f16, bf16 };

constexpr std::size_t size_of(FloatType type) { return type == FloatType::f32 ? 4 : 2; }

inline float load_float(FloatType type, const std::byte* data, std::int64_t index) {
  if (type == FloatType::f32) return reinterpret_cast<const float*>(data)[index];
  const std::uint16_t bits = reinterpret_cast<const std::uint16_t*>(data)[index];
  return type == FloatType::f16 ? from_f16(bits) : from_bf16(bits);
}

inline void store_float(FloatType type, std::byte* data, std::int64_t index, float value) {
  if (type == FloatType::f32) {
    reinterpret_cast<float*>(data)[index] = value;
  } else {
    reinterpret_cast<std::uint16_t*>(data)[index] =
        type == FloatType::f16 ? to_f16(value) : to_bf16(value);
  }
}

void require_modelled(bool modelled);

/// As `addressable`, and it aborts unless the pointer is aligned.
Span aligned_span(const void* pointer, std::size_t bytes, std::size_t alignment);

/// Those that a call does not have are empty, and null.
template <class T>
struct Operands {
  T a = {}, b = {}, addend = {}, bias = {}, result = {};
};

/// Work that spoils the workspace, which no other stream may be using, and then calls `compute`.
Work library_work(const char* library, const Operands<Span>& operands, const void* workspace,
                  std::size_t workspace_bytes,
                  std::function<void(const Operands<std::byte*>&)> compute);

}  // namespace stand_in
