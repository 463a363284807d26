#pragma once

// What the kernels that work along the middle axis of [outer, length, inner] share.

#include <string_view>

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// How a group's threads are assigned to lines: `lanes` to each, a power of two.
struct Lines {
  Lines(const EmitTarget& target, Index outer, Index length, Index inner);

  /// Adds the parameters, and these macros:
  /// - `FIND_LINE(group)` declares `lane`, `line`, `live`, and `first`, the line's offset. Threads
  ///   past the last line repeat it, so as to meet every barrier, and must store nothing.
  /// - `ACROSS_LANES(mask)` is a loop over the masks by which `exchange` pairs a line's threads.
  void add_to(KernelCall& call) const;

  Index count, length, inner;
  Index lanes = 1;
  Index groups = 1;
};

/// Declares `T NAME(T value, int mask, IN_SHARED T* slots)`, which all threads of a group must call
/// together. It gives the value of the thread whose number is this one's xor `mask`.
void declare_exchange(KernelCall& call, std::string_view name, std::string_view type);

/// Declares `PADDED(slot)`, which skips a slot of shared memory after every 32. Threads that each
/// take a stretch of 2 to 32 slots, a power of two, then use different banks.
void declare_padding(KernelCall& call);

}  // namespace headrace::kernels::gpu
