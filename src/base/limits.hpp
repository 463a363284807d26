#pragma once

// What keeps a small file from standing for any amount of work or memory. Each is far above what a
// real model needs. docs/limits.md states them.

#include <cstddef>
#include <cstdint>

#include "base/fail.hpp"

namespace headrace::limits {

constexpr std::int64_t rank = 64;
/// Leaves room to multiply by an element's size, and for strides, which skip over empty axes.
constexpr std::int64_t elements = std::int64_t{1} << 56;
/// Of subgraphs and functions.
constexpr int nesting = 64;
/// Of a model with its functions written out. Also of one graph's weights, and of the functions.
constexpr std::size_t model_nodes = 1'000'000;
/// The inputs that a model is fed, and its outputs.
constexpr std::size_t ports = 10'000;
constexpr std::size_t attributes = 256;
/// The calls of the builder that one ONNX node may take, and the nodes of a whole graph.
constexpr std::size_t operator_parts = std::size_t{1} << 17;
constexpr std::size_t graph_nodes = 8'000'000;
/// The entries of a table that an operator works out for its sizes, such as a resize's positions.
constexpr std::int64_t table = std::int64_t{1} << 26;
/// Of each operand of a launch, and its multiplications and additions. No machine would finish
/// more, and below them a kernel's arithmetic on its sizes cannot overflow.
constexpr std::int64_t launch_elements = std::int64_t{1} << 38;
constexpr double launch_flops = 0x1p50;

/// A model's tensors may take this much, and this many times the size of its files. A listed
/// integer of one byte stands for eight.
constexpr std::size_t free_weight_bytes = std::size_t{64} << 20, weight_growth = 16;
/// Folding may produce this much, and this many times the constants that were there. An 8-bit
/// weight is widened, shifted, scaled and turned.
constexpr std::size_t free_folded_bytes = std::size_t{256} << 20, folded_growth = 32;

inline void check_rank(std::size_t axes) {
  if (axes > rank) reject("{} axes are more than the limit of {}", axes, rank);
}

/// Gives `rows * columns`.
inline std::int64_t table_size(std::int64_t rows, std::int64_t columns = 1) {
  if (rows < 0 || columns < 0 || rows > table || columns > table || rows * columns > table)
    reject("it needs a table of {} by {} entries, and the limit is {}", rows, columns, table);
  return rows * columns;
}

}  // namespace headrace::limits
