#pragma once

#include <cstddef>
#include <vector>

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// A shape that several strided operands walk together.
struct LoopNest {
  Extents shape;
  std::vector<Extents> strides;  ///< For each operand.

  /// Drops axes of length 1, and joins neighbours that every operand walks as one.
  void merge_axes();
  /// Orders the axes by one operand's strides, largest first.
  void sort_axes(std::size_t operand);
  /// Adds leading axes of length 1 until there are `rank`.
  void pad_to(std::size_t rank);
  void swap_axes(std::size_t a, std::size_t b);
};

/// Walks the first `rank` axes of a nest in row-major order, and keeps each operand's offset.
class Cursor {
 public:
  Cursor(const LoopNest& nest, std::size_t rank, Index position);

  Index offset(std::size_t operand) const { return state_[rank_ + operand]; }
  Index coordinate(std::size_t axis) const { return state_[axis]; }

  void advance() {
    for (std::size_t axis = rank_; axis-- > 0;) {
      if (state_[axis] + 1 < nest_.shape[axis]) return move(axis, 1);
      move(axis, -state_[axis]);
    }
  }

 private:
  void move(std::size_t axis, Index distance) {
    state_[axis] += distance;
    for (std::size_t operand = 0; operand < nest_.strides.size(); ++operand) {
      state_[rank_ + operand] += distance * nest_.strides[operand][axis];
    }
  }

  const LoopNest& nest_;
  std::size_t rank_;
  Index*
      state_;  // The coordinates, then the offsets. It is scratch: one cursor a thread at a time.
};

}  // namespace headrace::kernels::cpu
