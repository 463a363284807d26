#pragma once

#include <cstddef>

#include "kernels/loop_nest.hpp"

namespace headrace::kernels::cpu {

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
