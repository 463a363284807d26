#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "driver/memory.hpp"

namespace headrace::detail {

/// Where a region's bytes lie, in a form that outlives it and that compares across wrappings.
class ByteRange {
 public:
  // Two wrappings of one address are different memories, but an OpenCL handle is no address.
  explicit ByteRange(const driver::Region& region) {
    const driver::Memory& memory = *region.memory;
    const void* const base = memory.host != nullptr ? memory.host : memory.handle;
    if (memory.host == nullptr && memory.opaque) space_ = memory.handle;
    begin_ = reinterpret_cast<std::uintptr_t>(base) + region.offset;
    end_ = begin_ + region.size;
  }

  /// Orders a map of ranges that are neither empty nor overlap, where a look-up finds an overlap.
  struct Before {
    bool operator()(const ByteRange& a, const ByteRange& b) const {
      return a.space_ == b.space_ ? a.end_ <= b.begin_ : std::less()(a.space_, b.space_);
    }
  };

  bool overlaps(const ByteRange& other) const {
    return space_ == other.space_ && std::max(begin_, other.begin_) < std::min(end_, other.end_);
  }

 private:
  const void* space_ = nullptr;
  std::uintptr_t begin_, end_;
};

}  // namespace headrace::detail
