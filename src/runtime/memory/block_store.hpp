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
  using Segments = std::vector<std::shared_ptr<driver::Memory>>;

  BlockStore() = default;
  BlockStore(const BlockStore&) = delete;
  BlockStore& operator=(const BlockStore&) = delete;
  ~BlockStore();

  void add_segment(std::shared_ptr<driver::Memory> segment);
  std::size_t free_segment_bytes() const;
  /// Removes wholly free segments, the largest first, until they come to `bytes` or none is left.
  Segments remove_free_segments(std::size_t bytes);

  /// A block that no queued work uses, or null.
  Block* take_free(std::size_t size);
  /// A block that only queued work of this stream uses, or null. Its `uses` says which work.
  Block* take_pending(std::size_t size, const Progress& stream);
  void give_back(Block* block, std::vector<ProgressPoint> uses);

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
    std::set<std::pair<std::uint64_t, Block*>> by_sequence;
    std::set<std::pair<std::size_t, Block*>> by_size;  // Without the shared ones.
  };
  struct Segment {
    std::shared_ptr<driver::Memory> memory;
    Block* first;  // Merging keeps the earlier block, so this never changes.
  };

  void make_free(Block* block) noexcept;
  void make_pending(Block* block);
  void file_pending(Block* block);
  void unfile_pending(Block* block);

  FreeIndex free_;
  std::map<const Progress*, Lane> lanes_;  // None is empty.
  std::vector<Segment> segments_;
  std::size_t pending_bytes_ = 0;
};

}  // namespace headrace::detail
