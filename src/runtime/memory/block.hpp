#pragma once

#include <cstddef>
#include <vector>

#include "driver/memory.hpp"
#include "runtime/progress.hpp"

namespace headrace::detail {

/// A piece of one of a pool's segments. The blocks of a segment tile it.
struct PoolBlock {
  enum class State : unsigned char {
    free,
    in_use,
    pending,         ///< Dropped, but one stream has yet to pass it. That stream may reuse it.
    pending_shared,  ///< Dropped with several streams yet to pass it.
    discarded,       ///< Its pages have gone back to the system, and only the addresses remain.
  };

  const driver::Memory* segment = nullptr;
  std::size_t offset = 0;
  std::size_t size = 0;
  State state = State::free;
  unsigned bin = 0;             ///< In the free index.
  PoolBlock* before = nullptr;  ///< Its neighbours in the segment.
  PoolBlock* after = nullptr;
  PoolBlock* previous_free = nullptr;  ///< Its neighbours in the free index.
  PoolBlock* next_free = nullptr;
  std::vector<ProgressPoint> uses;  ///< What a pending block waits for.
};

}  // namespace headrace::detail
