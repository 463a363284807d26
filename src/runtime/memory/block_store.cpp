#include "runtime/memory/block_store.hpp"

#include <algorithm>

namespace headrace::detail {
namespace {

bool is_free(const Block* block) { return block != nullptr && block->state == Block::State::free; }

bool is_pending_on(const Block* block, const Progress* stream) {
  return block != nullptr && block->state == Block::State::pending &&
         block->uses.front().progress.get() == stream;
}

void drop_passed(std::vector<ProgressPoint>& uses) {
  std::erase_if(uses, [](const ProgressPoint& use) { return use.passed(); });
}

}  // namespace

BlockStore::~BlockStore() {
  for (const Segment& segment : segments_) {
    for (Block* block = segment.first; block != nullptr;) delete std::exchange(block, block->after);
  }
}

void BlockStore::add_segment(std::shared_ptr<driver::Memory> segment) {
  auto block = std::make_unique<Block>();
  block->segment = segment.get();
  block->size = segment->size;
  segments_.push_back({std::move(segment), block.get()});
  free_.insert(block.release());
}

std::size_t BlockStore::free_segment_bytes() const {
  std::size_t total = 0;
  for (const Segment& segment : segments_) {
    if (is_free(segment.first) && segment.first->after == nullptr) total += segment.memory->size;
  }
  return total;
}

BlockStore::Segments BlockStore::remove_free_segments(std::size_t bytes) {
  std::sort(segments_.begin(), segments_.end(),
            [](const Segment& a, const Segment& b) { return a.memory->size > b.memory->size; });
  Segments removed;
  std::size_t total = 0;
  for (Segment& segment : segments_) {
    if (total >= bytes) break;
    if (!is_free(segment.first) || segment.first->after != nullptr) continue;
    total += segment.memory->size;
    removed.push_back(std::move(segment.memory));
    free_.remove(segment.first);
    delete segment.first;
  }
  std::erase_if(segments_, [](const Segment& segment) { return !segment.memory; });
  return removed;
}

Block* BlockStore::take_free(std::size_t size) {
  Block* const block = free_.find(size);
  if (block == nullptr) return nullptr;
  free_.remove(block);
  if (block->size > size) free_.insert(block->split(size));
  block->state = Block::State::in_use;
  return block;
}

Block* BlockStore::take_pending(std::size_t size, const Progress& stream) {
  const auto lane = lanes_.find(&stream);
  if (lane == lanes_.end()) return nullptr;
  const auto fit = lane->second.by_size.lower_bound({size, nullptr});
  if (fit == lane->second.by_size.end()) return nullptr;
  Block* const block = fit->second;
  unfile_pending(block);
  if (block->size > size) {
    Block* const rest = block->split(size);
    rest->state = Block::State::pending;
    rest->uses = block->uses;
    file_pending(rest);
  }
  block->state = Block::State::in_use;
  return block;
}

void BlockStore::give_back(Block* block, std::vector<ProgressPoint> uses) {
  drop_passed(uses);
  if (uses.empty()) return make_free(block);
  block->uses = std::move(uses);
  make_pending(block);
}

void BlockStore::make_free(Block* block) noexcept {
  block->state = Block::State::free;
  if (is_free(block->after)) {
    free_.remove(block->after);
    block->absorb_next();
  }
  if (is_free(block->before)) {
    block = block->before;
    free_.remove(block);
    block->absorb_next();
  }
  free_.insert(block);
}

void BlockStore::make_pending(Block* block) {
  block->state = block->uses.size() == 1 ? Block::State::pending : Block::State::pending_shared;
  if (block->state == Block::State::pending) {
    const Progress* const stream = block->uses.front().progress.get();
    const auto join_next = [](Block* first) {
      std::uint64_t& sequence = first->uses.front().sequence;
      sequence = std::max(sequence, first->after->uses.front().sequence);
      first->absorb_next();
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

void BlockStore::file_pending(Block* block) {
  const ProgressPoint& use = block->uses.front();
  Lane& lane = lanes_[use.progress.get()];
  lane.by_sequence.emplace(use.sequence, block);
  if (block->state == Block::State::pending) lane.by_size.emplace(block->size, block);
  pending_bytes_ += block->size;
}

void BlockStore::unfile_pending(Block* block) {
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
    Block* const block = lane->second.by_sequence.begin()->second;
    if (!block->uses.front().passed()) return;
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
    for (Block* block = segment.first; block != nullptr && block->after != nullptr;) {
      Block* const next = block->after;
      const bool pending_first = is_pending_on(block, &stream) && is_free(next);
      if (!pending_first && !(is_free(block) && is_pending_on(next, &stream))) {
        block = next;
        continue;
      }
      Block* const pending = pending_first ? block : next;
      free_.remove(pending_first ? next : block);
      unfile_pending(pending);
      if (!pending_first) block->uses = std::move(next->uses);
      block->absorb_next();
      // It may now merge into the block before it, so the walk starts again from a safe place.
      Block* const resume = block->before != nullptr ? block->before : block;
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
