#pragma once

#include <cstddef>
#include <span>

namespace headrace::compiler {

/// Memory that the launches from `first` to `last` use.
struct ArenaBlock {
  std::size_t bytes = 0;
  std::size_t first = 0, last = 0;
  std::size_t offset = 0;
};

/// Gives each block an offset, a multiple of `alignment`, so that blocks in use together do not
/// overlap. Returns the size of the whole.
std::size_t lay_out_arena(std::span<ArenaBlock> blocks, std::size_t alignment);

}  // namespace headrace::compiler
