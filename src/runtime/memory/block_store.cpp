#include "runtime/memory/block_store.hpp"

#include <algorithm>
#include <optional>

namespace headrace::detail {
namespace {

bool is_free(const PoolBlock* block) {
  return block != nullptr && block->state == PoolBlock::State::free;
}

bool is_pending_on(const PoolBlock* block, const Progress* stream) {
  return block != nullptr && block->state == PoolBlock::State::pending &&
         block->uses.front().progress.get() == stream;
}

bool is_over(const ProgressPoint& use) { return use.passed() || use.orphaned(); }
void drop_passed(std::vector<ProgressPoint>& uses) { std::erase_if(uses, is_over); }

/// The free bytes of the segment that starts with this block; absent if some of it is in use.
std::optional<std::size_t> bytes_if_unused(const PoolBlock* block) {
  std::size_t bytes = 0;
  for (; block != nullptr; block = block->after) {
    if (block->state == PoolBlock::State::discarded) continue;
    if (!is_free(block)) return std::nullopt;
    bytes += block->size;
  }
  return bytes;
}

}  // namespace

BlockStore::~BlockStore() {
  for (const Segment& segment : segments_) {
    for (PoolBlock* block = segment.first; block != nullptr;)
      delete std::exchange(block, block->after);
  }
  while (spare_ != nullptr) delete std::exchange(spare_, spare_->after);
}

inline PoolBlock* BlockStore::split(PoolBlock& block, std::size_t keep) {
  PoolBlock* const rest = spare_ != nullptr ? std::exchange(spare_, spare_->after) : new PoolBlock;
  rest->segment = block.segment;
  rest->offset = block.offset + keep;
  rest->size = block.size - keep;
  rest->state = PoolBlock::State::free;
  rest->before = &block;
  rest->after = block.after;
  if (block.after != nullptr) block.after->before = rest;
  block.after = rest;
  block.size = keep;
  return rest;
}

inline void BlockStore::absorb_next(PoolBlock& block) noexcept {
  PoolBlock* const next = block.after;
  block.size += next->size;
  block.after = next->after;
  if (block.after != nullptr) block.after->before = &block;
  next->uses.clear();
  next->after = std::exchange(spare_, next);
}

void BlockStore::add_segment(std::shared_ptr<driver::Memory> segment) {
  auto block = std::make_unique<PoolBlock>();
  block->segment = segment.get();
  block->size = segment->size;
  segments_.push_back({std::move(segment), block.get()});
  free_.insert(block.release());
}

std::size_t BlockStore::free_segment_bytes() const {
  std::size_t total = 0;
  for (const Segment& segment : segments_) total += bytes_if_unused(segment.first).value_or(0);
  return total;
}

std::vector<BlockStore::Surplus> BlockStore::remove_free_segments(std::size_t bytes) {
  std::sort(segments_.begin(), segments_.end(),
            [](const Segment& a, const Segment& b) { return a.memory->size > b.memory->size; });
  std::vector<Surplus> removed;
  std::size_t total = 0;
  for (Segment& segment : segments_) {
    if (total >= bytes) break;
    const std::optional<std::size_t> unused = bytes_if_unused(segment.first);
    if (!unused) continue;
    total += *unused;
    removed.push_back({std::move(segment.memory), 0, *unused});
    for (PoolBlock* block = segment.first; block != nullptr;) {
      if (is_free(block)) free_.remove(block);
      delete std::exchange(block, block->after);
    }
  }
  std::erase_if(segments_, [](const Segment& segment) { return !segment.memory; });
  while (spare_ != nullptr) delete std::exchange(spare_, spare_->after);
  return removed;
}

std::vector<BlockStore::Surplus> BlockStore::discard_free_pages(std::size_t page_size) {
  std::vector<Surplus> discarded;
  for (const Segment& segment : segments_) {
    for (PoolBlock* block = segment.first; block != nullptr; block = block->after) {
      const std::size_t start = (block->offset + page_size - 1) / page_size * page_size;
      const std::size_t end = (block->offset + block->size) / page_size * page_size;
      if (!is_free(block) || start >= end) continue;
      discarded.push_back({segment.memory, start, end - start});
      free_.remove(block);
      if (start > block->offset) {
        PoolBlock* const pages = split(*block, start - block->offset);
        free_.insert(std::exchange(block, pages));
      }
      if (block->size > end - start) free_.insert(split(*block, end - start));
      block->state = PoolBlock::State::discarded;
    }
  }
  return discarded;
}

PoolBlock* BlockStore::take_free(std::size_t size, Reuse reuse) {
  PoolBlock* const block = free_.find(size);
  const std::size_t share = block != nullptr ? share_of(*block, size, reuse) : 0;
  if (share == 0) return nullptr;
  free_.remove(block);
  if (block->size > share) free_.insert(split(*block, share));
  block->state = PoolBlock::State::in_use;
  return block;
}

PoolBlock* BlockStore::take_pending(std::size_t size, const Progress& stream, Reuse reuse) {
  const auto found = lanes_.find(&stream);
  if (found == lanes_.end()) return nullptr;
  const Lane& lane = found->second;
  const auto fit = lane.by_size.lower_bound({size, nullptr});
  if (fit == lane.by_size.end()) return nullptr;
  PoolBlock* const block = fit->second;
  const std::size_t share = share_of(*block, size, reuse);
  if (share == 0) return nullptr;
  unfile_pending(block);
  if (block->size > share) {
    PoolBlock* const rest = split(*block, share);
    rest->state = PoolBlock::State::pending;
    rest->uses = block->uses;
    file_pending(rest);
  }
  block->state = PoolBlock::State::in_use;
  return block;
}

void BlockStore::give_back(PoolBlock* block, std::vector<ProgressPoint>&& uses) {
  if (!uses.empty()) drop_passed(uses);
  if (uses.empty()) return make_free(block);
  block->uses = std::move(uses);
  make_pending(block);
}

void BlockStore::make_free(PoolBlock* block) noexcept {
  block->state = PoolBlock::State::free;
  if (is_free(block->after)) {
    free_.remove(block->after);
    absorb_next(*block);
  }
  if (is_free(block->before)) {
    block = block->before;
    free_.remove(block);
    absorb_next(*block);
  }
  free_.insert(block);
}

void BlockStore::make_pending(PoolBlock* block) {
  block->state =
      block->uses.size() == 1 ? PoolBlock::State::pending : PoolBlock::State::pending_shared;
  if (block->state == PoolBlock::State::pending) {
    const Progress* const stream = block->uses.front().progress.get();
    const auto join_next = [this](PoolBlock* first) {
      std::uint64_t& sequence = first->uses.front().sequence;
      sequence = std::max(sequence, first->after->uses.front().sequence);
      absorb_next(*first);
    };
    // A neighbour that the stream has passed is about to be free, so it is left alone.
    if (is_pending_on(block->after, stream) && !block->after->uses.front().passed()) {
      unfile_pending(block->after);
      join_next(block);
    }
    if (is_pending_on(block->before, stream) && !block->before->uses.front().passed()) {
      block = block->before;
      unfile_pending(block);
      join_next(block);
    }
  }
  file_pending(block);
}

void BlockStore::file_pending(PoolBlock* block) {
  const ProgressPoint& use = block->uses.front();
  Lane& lane = lanes_[use.progress.get()];
  lane.by_sequence.emplace(use.sequence, block);
  if (block->state == PoolBlock::State::pending) lane.by_size.emplace(block->size, block);
  pending_bytes_ += block->size;
}

void BlockStore::unfile_pending(PoolBlock* block) {
  const ProgressPoint& use = block->uses.front();
  const auto lane = lanes_.find(use.progress.get());
  lane->second.by_sequence.erase({use.sequence, block});
  lane->second.by_size.erase({block->size, block});
  if (lane->second.by_sequence.empty()) lanes_.erase(lane);
  pending_bytes_ -= block->size;
}

// `stream` may be gone by the end, so it is used only as a key.
void BlockStore::collect(const Progress& stream) {
  const Progress* const key = &stream;
  for (auto lane = lanes_.find(key); lane != lanes_.end(); lane = lanes_.find(key)) {
    PoolBlock* const block = lane->second.by_sequence.begin()->second;
    if (!is_over(block->uses.front())) return;
    unfile_pending(block);
    drop_passed(block->uses);
    block->uses.empty() ? make_free(block) : file_pending(block);
  }
}

void BlockStore::collect() {
  for (auto lane = lanes_.begin(); lane != lanes_.end();) {
    const Progress* const key = lane->first;
    collect(*key);
    lane = lanes_.upper_bound(key);
  }
}

void BlockStore::widen_pending(const Progress& stream) {
  for (const Segment& segment : segments_) {
    for (PoolBlock* block = segment.first; block != nullptr && block->after != nullptr;) {
      PoolBlock* const next = block->after;
      const bool pending_first = is_pending_on(block, &stream) && is_free(next);
      if (!pending_first && !(is_free(block) && is_pending_on(next, &stream))) {
        block = next;
        continue;
      }
      PoolBlock* const pending = pending_first ? block : next;
      free_.remove(pending_first ? next : block);
      unfile_pending(pending);
      if (!pending_first) block->uses = std::move(next->uses);
      absorb_next(*block);
      // It may now merge into the block before it, so the walk starts again from a safe place.
      PoolBlock* const resume = block->before != nullptr ? block->before : block;
      make_pending(block);
      block = resume;
    }
  }
}

std::vector<ProgressPoint> BlockStore::awaited_points() const {
  std::vector<ProgressPoint> points;
  points.reserve(lanes_.size());
  for (const auto& [stream, lane] : lanes_) {
    points.push_back(lane.by_sequence.begin()->second->uses.front());
  }
  return points;
}

}  // namespace headrace::detail
