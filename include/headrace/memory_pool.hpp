#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "headrace/buffer.hpp"
#include "headrace/detail/fwd.hpp"
#include "headrace/export.hpp"

namespace headrace {

/// Sizes are in bytes, with each block rounded up to the device's alignment.
struct PoolStatistics {
  std::size_t bytes_in_use = 0;    ///< In buffers that have a handle.
  std::size_t bytes_pending = 0;   ///< Dropped, but still needed by queued work.
  std::size_t bytes_reserved = 0;  ///< Taken from the device: the two above, and what is free.
  std::size_t peak_bytes_in_use = 0;
  std::size_t peak_bytes_reserved = 0;
  std::size_t largest_free_block = 0;
  std::size_t pinned_bytes_reserved = 0;  ///< A GPU's pinned host memory, outside the limit.
  std::optional<std::size_t> limit;
  std::uint64_t allocations = 0;
  std::uint64_t hits = 0;  ///< Allocations that took nothing new from the device.
};

/// A context's stream-ordered pool. Buffers come from `Stream::allocate`.
class HEADRACE_API MemoryPool {
 public:
  PoolStatistics statistics() const;

  /// Gives free memory back to the device until at most `keep` bytes are reserved, as far as blocks
  /// in use allow. Returns the bytes given back.
  std::size_t trim(std::size_t keep = 0) const;

  /// The most free memory that stays reserved when an idle pool trims itself.
  std::size_t release_threshold() const;
  void set_release_threshold(std::size_t bytes) const;

  /// Host memory that the device copies to and from at full speed, usable at once. On the CPU it
  /// is ordinary pool memory.
  Buffer allocate_pinned(std::size_t bytes) const;

 private:
  friend class Context;
  explicit MemoryPool(std::shared_ptr<detail::ContextState> context)
      : context_(std::move(context)) {}

  std::shared_ptr<detail::ContextState> context_;
};

}  // namespace headrace
