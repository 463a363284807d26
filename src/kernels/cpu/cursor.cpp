#include "kernels/cpu/cursor.hpp"

#include <algorithm>

#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {

Cursor::Cursor(const LoopNest& nest, std::size_t rank, Index position)
    : nest_(nest),
      rank_(rank),
      state_(scratch<Index>(Scratch::cursor, static_cast<Index>(rank + nest.strides.size()))) {
  std::fill_n(state_, rank + nest.strides.size(), 0);
  for (std::size_t axis = rank; position > 0 && axis-- > 0; position /= nest.shape[axis]) {
    move(axis, position % nest.shape[axis]);
  }
}

}  // namespace headrace::kernels::cpu
