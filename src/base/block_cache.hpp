#pragma once

#include <cstddef>

namespace headrace {

/// A base for small objects that one thread makes and another frees, millions of times a second.
/// The system allocator is slow at that; here freed blocks travel back in batches. Objects must be
/// deleted through their own type or a virtual destructor.
struct CachedAllocation {
  static void* operator new(std::size_t size);
  static void operator delete(void* block, std::size_t size) noexcept;
};

}  // namespace headrace
