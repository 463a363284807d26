#pragma once

#include <cstddef>
#include <initializer_list>

#include "platform/instructions.hpp"

namespace headrace {

/// A base for small objects that one thread makes and another frees, millions of times a second.
/// The system allocator is slow at that; here freed blocks travel back in batches. Objects must be
/// deleted through their own type or a virtual destructor.
struct CachedAllocation {
  static void* operator new(std::size_t size);
  static void operator delete(void* block, std::size_t size) noexcept;
};

/// The same for containers and `allocate_shared`.
template <class T>
struct CachedAllocator {
  using value_type = T;

  CachedAllocator() = default;
  template <class Other>
  CachedAllocator(const CachedAllocator<Other>& /*other*/) noexcept {}

  T* allocate(std::size_t count) {
    return static_cast<T*>(CachedAllocation::operator new(count * sizeof(T)));
  }
  void deallocate(T* block, std::size_t count) noexcept {
    CachedAllocation::operator delete(block, count * sizeof(T));
  }
  bool operator==(const CachedAllocator&) const = default;
};

/// Starts to fetch the first 96 bytes of an object for writing, however it is aligned.
inline void prefetch_block(const void* block) noexcept {
  for (const std::size_t offset : {0, 64, 95}) {
    platform::prefetch_for_writing(static_cast<const char*>(block) + offset);
  }
}

}  // namespace headrace
