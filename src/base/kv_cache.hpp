#pragma once

// The KV cache of one sequence is a list of pages, each with the keys and values of some positions
// for all layers and heads. So a cache grows, and is copied, as one range of bytes, and no kernel
// needs to know its capacity. How a head's part of a page is ordered is up to the device's kernel.

#include <cstdint>

#include "base/division.hpp"

namespace headrace::kv_cache {

inline constexpr std::int64_t page_keys = 64;
/// How many sequences can share a step. Each is an operand, and a GPU's kernel has few.
inline constexpr int most_sequences = 16;

/// The values of a key are padded to whole vectors.
constexpr std::int64_t padded_depth(std::int64_t depth) { return round_up(depth, 16); }
/// Of one head in one page: its keys, and then its values.
constexpr std::int64_t head_elements(std::int64_t depth) {
  return page_keys * (depth + padded_depth(depth));
}

/// What a row of a step stands for.
struct Place {
  std::int32_t sequence = 0;
  std::int32_t position = -1;  ///< Negative for a row that is only padding.
};

}  // namespace headrace::kv_cache
