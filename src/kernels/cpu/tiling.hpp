#pragma once

// What every CPU kernel needs to cut its problem into tiles.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "kernels/arithmetic.hpp"
#include "kernels/cpu/kernel.hpp"

namespace headrace::kernels::cpu {

constexpr Index cache_line_bytes = 64;

/// What one core moves to or from memory in a tile's time, at a modest 8 GB/s.
constexpr Index tile_bytes = Index{512} * 1024;

/// What a row of a softmax or a norm costs beside its elements: it ends in sums across the lanes.
constexpr Index line_cost = 256;

/// Work that cannot be shared among workers is made resumable if it would fill more tiles than
/// this. Its costs are upper bounds, and the resumable forms are a little slower.
constexpr Index longest_whole_tile = 3;

struct Range {
  Index first = 0, count = 0;

  constexpr Index end() const { return first + count; }
};

/// One of `parts` consecutive ranges that cover `total` and differ in length by at most 1.
constexpr Range even_part(Index total, Index parts, Index part) {
  if (parts == 1) return {0, total};
  const Index first = quotient(total * part, parts);
  return {first, quotient(total * (part + 1), parts) - first};
}

/// One of the consecutive ranges of `length` that cover `total`; the last may be shorter.
constexpr Range fixed_part(Index total, Index length, Index part) {
  return {part * length, std::min(length, total - part * length)};
}

/// The offset of point number `flat` of `shape`, counted in row-major order.
Index offset_of(Index flat, std::span<const Index> shape, std::span<const Index> strides);

/// The work to put in each tile, given all the work and the most that a tile has time for.
Index tile_work(Index total, Index limit, std::size_t workers);

/// Into how many tiles to cut `items` that each cost `item_work`, in the unit of `limit`.
Index count_tiles(Index items, Index item_work, Index limit, std::size_t workers);

/// The data caches of one core, in bytes.
struct Caches {
  Index level1 = 0, level2 = 0;
};
const Caches& caches();

/// The buffers of a thread. A function that holds one calls only functions that use others.
enum class Scratch { cursor, pointers, left, right, block, result, sums, workspace, count };

/// Uninitialised memory, aligned to a cache line, valid until this thread next asks for `slot`.
void* scratch_bytes(Scratch slot, std::size_t bytes);

template <class T>
T* scratch(Scratch slot, Index count) {
  return static_cast<T*>(scratch_bytes(slot, count * sizeof(T)));
}

using RangeFunction = std::function<void(Range items, void* const* operands)>;

/// A kernel of one phase that shares `items` evenly among `tiles`. `name` must be a literal.
KernelPointer make_loop(std::string_view name, Index items, Index tiles, RangeFunction function);
/// The same, for a function whose output may lie exactly over its input.
KernelPointer make_loop_in_place(std::string_view name, Index items, Index tiles,
                                 RangeFunction function);

using DeepFunction = std::function<void(Range items, Range depth, void* const* operands)>;

/// As `make_loop`, with a phase for each `phase_depth` of a depth that every item sums over.
KernelPointer make_deep_loop(std::string_view name, Index items, Index tiles, Index depth,
                             Index phase_depth, DeepFunction function);

using ResumableFunction = std::function<Resumable(Index item, void* const* operands)>;

/// A kernel with a resumable tile for each of `items`.
KernelPointer make_resumable(std::string_view name, Index items, ResumableFunction function);

/// These two call `line.run(pass, piece)` for each of `Line::passes` along `length` elements: once,
/// or for each piece with a turn to itself.
template <class Line>
void run_at_once(Line line, Index length) {
  for (int pass = 0; pass < Line::passes; ++pass) line.run(pass, {0, length});
}

template <class Line>
Resumable run_in_pieces(Line line, Index length, Index piece_length) {
  for (int pass = 0; pass < Line::passes; ++pass) {
    for (Index piece = 0; piece * piece_length < length; ++piece) {
      line.run(pass, fixed_part(length, piece_length, piece));
      co_yield Resumable::turn;
    }
  }
}

}  // namespace headrace::kernels::cpu
