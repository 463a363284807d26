#include "headrace/memory_pool.hpp"

#include "runtime/context_state.hpp"
#include "runtime/memory/allocation.hpp"
#include "runtime/memory/pool.hpp"

namespace headrace {

PoolStatistics MemoryPool::statistics() const {
  PoolStatistics statistics = context_->pool().statistics();
  if (context_->has_queues()) {
    statistics.pinned_bytes_reserved = context_->pinned_pool().statistics().bytes_reserved;
  }
  return statistics;
}

std::size_t MemoryPool::trim(std::size_t keep) const {
  if (context_->has_queues()) context_->pinned_pool().trim(0);
  return context_->pool().trim(keep);
}

std::size_t MemoryPool::release_threshold() const { return context_->pool().release_threshold(); }

void MemoryPool::set_release_threshold(std::size_t bytes) const {
  context_->pool().set_release_threshold(bytes);
}

Buffer MemoryPool::allocate_pinned(std::size_t bytes) const {
  context_->check_open();
  return detail::Allocation::from_pool(context_, context_->pinned_pool(), bytes, nullptr);
}

}  // namespace headrace
