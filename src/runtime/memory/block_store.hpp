#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "runtime/memory/free_index.hpp"

namespace headrace::detail {

/// The blocks of a pool, and which stream may have which. It is not thread-safe, and never calls
/// the device.
class BlockStore {
 public:
  /// Bytes that the store has given up, for the caller to give back to the device.
  struct Surplus {
    std::shared_ptr<driver::Memory> segment;
    std::size_t offset = 0;
    std::size_t size = 0;
  };
  enum class Reuse {
    careful,  ///< It keeps large blocks whole.
    any,
  };

  /// Blocks of more than `largest_split` bytes are kept whole, so that no small buffer pins one.
  explicit BlockStore(std::size_t largest_split) : largest_split_(largest_split) {}
  BlockStore(const BlockStore&) = delete;
  BlockStore& operator=(const BlockStore&) = delete;
  ~BlockStore();

  void add_segment(std::shared_ptr<driver::Memory> segment);
  std::size_t free_segment_bytes() const;
  /// Removes wholly free segments, the largest first, until they come to `bytes` or none is left.
  /// Each size leaves out what was discarded before.
  std::vector<Surplus> remove_free_segments(std::size_t bytes);
  /// Gives up the whole pages of every free block.
  std::vector<Surplus> discard_free_pages(std::size_t page_size);

  /// A block that no queued work uses, or null.
  PoolBlock* take_free(std::size_t size, Reuse reuse);
  /// A block that only queued work of this stream uses, or null. Its `uses` says which work.
  PoolBlock* take_pending(std::size_t size, const Progress& stream, Reuse reuse);
  void give_back(PoolBlock* block, std::vector<ProgressPoint>&& uses);

  /// Frees the pending blocks that their streams have passed.
  void collect();
  void collect(const Progress& stream);
  /// Joins the stream's pending blocks with their free neighbours, as a last resort.
  void widen_pending(const Progress& stream);

  /// For each stream that blocks wait for, the earliest such point.
  std::vector<ProgressPoint> awaited_points() const;
  std::size_t pending_bytes() const { return pending_bytes_; }
  std::size_t largest_free() const { return free_.largest(); }

 private:
  /// The pending blocks whose first use is in one stream.
  struct Lane {
    std::set<std::pair<std::uint64_t, PoolBlock*>> by_sequence;
    std::set<std::pair<std::size_t, PoolBlock*>> by_size;  // Without the shared ones.
  };
  struct Segment {
    std::shared_ptr<driver::Memory> memory;
    PoolBlock* first;  // Merging keeps the earlier block, so this never changes.
  };

  /// How much of the block a request takes; 0 if it is not to have it.
  std::size_t share_of(const PoolBlock& block, std::size_t size, Reuse reuse) const {
    if (block.size <= largest_split_ || reuse == Reuse::any) return size;
    return block.size - size <= block.size / 32 ? block.size : 0;
  }
  /// Cuts the block down to `keep` bytes, and gives the rest as a new one.
  PoolBlock* split(PoolBlock& block, std::size_t keep);
  void absorb_next(PoolBlock& block) noexcept;
  void make_free(PoolBlock* block) noexcept;
  void make_pending(PoolBlock* block);
  void file_pending(PoolBlock* block);
  void unfile_pending(PoolBlock* block);

  const std::size_t largest_split_;
  FreeIndex free_;
  std::map<const Progress*, Lane> lanes_;  // None is empty.
  std::vector<Segment> segments_;
  PoolBlock* spare_ = nullptr;  // Those that merging has left over, linked by `after`.
  std::size_t pending_bytes_ = 0;
};

}  // namespace headrace::detail
