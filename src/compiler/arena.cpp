#include "compiler/arena.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "base/fail.hpp"

namespace headrace::compiler {
namespace {

// Best fit over an arena that grows at its end.
class Gaps {
 public:
  std::size_t end() const { return end_; }

  std::size_t take(std::size_t bytes) {
    std::size_t offset = end_;
    std::size_t available = 0;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      offset = fit->second;
      available = remove(offset);
    } else if (!by_offset_.empty()) {
      const auto [last, size] = *by_offset_.rbegin();
      if (last + size == end_) {
        offset = last;
        available = remove(last);
      }
    }
    if (available > bytes) insert(offset + bytes, available - bytes);
    end_ = std::max(end_, offset + bytes);
    if (end_ > std::size_t{1} << 62)
      fail(ErrorCode::out_of_memory, "the graph's values are too large");
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      const auto [previous, size] = *std::prev(next);
      if (previous + size == offset) {
        offset = previous;
        bytes += remove(previous);
      }
    }
    insert(offset, bytes);
  }

 private:
  void insert(std::size_t offset, std::size_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  std::size_t remove(std::size_t offset) {
    const std::size_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<std::size_t, std::size_t> by_offset_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
  std::size_t end_ = 0;
};

}  // namespace

std::size_t lay_out_arena(std::span<ArenaBlock> blocks, std::size_t alignment) {
  const auto aligned = [=](std::size_t bytes) {
    return (bytes + alignment - 1) & ~(alignment - 1);
  };
  std::vector<ArenaBlock*> starting;
  for (ArenaBlock& block : blocks) {
    if (block.bytes != 0) starting.push_back(&block);
  }
  std::vector<ArenaBlock*> ending = starting;
  std::ranges::stable_sort(starting, {}, &ArenaBlock::first);
  std::ranges::stable_sort(ending, {}, &ArenaBlock::last);

  Gaps gaps;
  auto ended = ending.begin();
  for (ArenaBlock* block : starting) {
    for (; (*ended)->last < block->first; ++ended) {
      gaps.give_back((*ended)->offset, aligned((*ended)->bytes));
    }
    block->offset = gaps.take(aligned(block->bytes));
  }
  return gaps.end();
}

}  // namespace headrace::compiler
