#pragma once

#include <cstddef>
#include <vector>

#include "base/block_cache.hpp"
#include "driver/memory.hpp"
#include "runtime/progress.hpp"

namespace headrace::detail {

/// A piece of one of a pool's segments. The blocks of a segment tile it.
struct Block : CachedAllocation {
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
  Block* before = nullptr;  ///< Its neighbours in the segment.
  Block* after = nullptr;
  Block* previous_free = nullptr;  ///< Its neighbours in the free index.
  Block* next_free = nullptr;
  std::vector<ProgressPoint> uses;  ///< What a pending block waits for.

  /// Cuts the block down to `keep` bytes, and gives the rest as a new one.
  Block* split(std::size_t keep) {
    auto* const rest = new Block;
    rest->segment = segment;
    rest->offset = offset + keep;
    rest->size = size - keep;
    rest->before = this;
    rest->after = after;
    if (after != nullptr) after->before = rest;
    after = rest;
    size = keep;
    return rest;
  }

  /// Takes in the block after this one, and deletes that.
  void absorb_next() noexcept {
    const Block* const next = after;
    size += next->size;
    after = next->after;
    if (after != nullptr) after->before = this;
    delete next;
  }
};

}  // namespace headrace::detail
