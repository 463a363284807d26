// Sorting and top-k. Elements become unsigned keys of the same order, so that one sort serves every
// type. A long row is a merge sort: its pieces are sorted apart, and each further phase merges
// neighbouring runs. Only the first `count` entries of a run are kept.

#include <bit>
#include <cmath>

#include "base/dispatch.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// The elements that a tile has time to sort, to pick a few from, and to merge.
constexpr Index sorted_per_tile = 2048, picked_per_tile = 16'384, merged_per_tile = 16'384;
// Picking beats sorting while at most this many are wanted.
constexpr Index most_picked = 256;
// Long rows go through the workspace in rounds of about this many entries, which bounds its size.
constexpr Index entries_per_round = Index{1} << 19;

struct Entry {
  std::uint64_t key;
  Index index;

  auto operator<=>(const Entry&) const = default;
};

template <class T>
std::uint64_t key_of(T x) {
  constexpr std::uint64_t top = std::uint64_t{1} << 63;
  if constexpr (std::is_unsigned_v<T>) {
    return x;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<std::uint64_t>(x) ^ top;
  } else {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, T, float>;
    const double number = static_cast<Wide>(x) + 0.0;  // Which makes -0 into 0.
    const auto bits = std::bit_cast<std::uint64_t>(number);
    return std::isnan(number) ? UINT64_MAX : number < 0 ? ~bits : bits | top;
  }
}

// The first entries of a piece of a row, in order. They lie in scratch memory.
std::span<const Entry> sort_piece(const SortProblem& problem, const void* input, Index row,
                                  Range piece) {
  Entry* const entries = scratch<Entry>(Scratch::block, piece.count);
  const std::uint64_t flip = problem.descending ? UINT64_MAX : 0;
  dispatch(problem.dtype, [&]<class T>(std::type_identity<T>) {
    const T* const values = static_cast<const T*>(input) + row * problem.length;
    for (Index i = piece.first; i < piece.end(); ++i)
      entries[i - piece.first] = {key_of(values[i]) ^ flip, i};
  });
  // Candidates gather at the front. Whenever they are cut down to the best, the bar for more rises.
  const Index kept = std::min(problem.count, piece.count);
  const Index room = std::min(piece.count, 2 * kept + 32);
  for (Index held = room, next = room; held > kept;) {
    std::nth_element(entries, entries + kept, entries + held);
    const std::uint64_t bar = entries[kept].key;
    for (held = kept; next < piece.count && held < room; ++next) {
      if (entries[next].key < bar) entries[held++] = entries[next];
    }
  }
  std::sort(entries, entries + kept);
  return {entries, static_cast<std::size_t>(kept)};
}

// Gives `emit` the entries that would lie at `places` if the two runs were merged.
template <class Emit>
void merge_part(std::span<const Entry> a, std::span<const Entry> b, Range places, Emit emit) {
  // How many of the entries before those come from `a`. Of equal keys, those of `a` go first.
  Index i = std::max<Index>(0, places.first - std::ssize(b));
  for (Index end = std::min(places.first, std::ssize(a)); i < end;) {
    const Index middle = (i + end) / 2;
    if (a[middle].key <= b[places.first - middle - 1].key) {
      i = middle + 1;
    } else {
      end = middle;
    }
  }
  for (Index place = places.first; place < places.end(); ++place) {
    const Index j = place - i;
    const bool from_a = j == std::ssize(b) || (i < std::ssize(a) && a[i].key <= b[j].key);
    emit(place, *(from_a ? a.data() + i : b.data() + j));
    i += from_a ? 1 : 0;
  }
}

// A run of level 0 is one piece of a row, and a run of each further level two of the level before.
class MergeSort final : public TiledKernel {
 public:
  MergeSort(const SortProblem& problem, Index piece_length, std::size_t workers)
      : problem_(problem),
        piece_length_(piece_length),
        levels_(1 + std::bit_width(static_cast<std::uint64_t>(runs(0) - 1))),
        row_entries_(runs(0) * run_room(0)),
        round_rows_(std::clamp<Index>(entries_per_round / row_entries_, 1, problem.rows)),
        workers_(workers) {}

  std::string_view name() const override { return "merge sort"; }
  std::size_t phase_count() const override {
    return divide_up(problem_.rows, round_rows_) * levels_;
  }
  std::size_t tile_count(std::size_t phase) const override {
    const Index level = level_of(phase), parts = parts_of(phase);
    if (level == 0) return parts;
    return count_tiles(parts, std::min(run_room(level), merged_per_tile) + 16, merged_per_tile,
                       workers_);
  }
  std::size_t workspace_bytes() const override {
    return 2 * round_rows_ * row_entries_ * sizeof(Entry);
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const Index level = level_of(phase), run_parts = parts_per_run(level);
    const Range parts =
        even_part(parts_of(phase), static_cast<Index>(tile_count(phase)), static_cast<Index>(tile));
    for (Index part = parts.first; part < parts.end(); ++part) {
      const Index run = part / run_parts % runs(level);
      const Index row = rows_of(phase).first + part / run_parts / runs(level);
      const std::span<Entry> to = entries_of(row, level, run, operands);
      if (level == 0) {
        const Range piece = fixed_part(problem_.length, piece_length_, run);
        std::ranges::copy(sort_piece(problem_, operands[SortProblem::input], row, piece),
                          to.begin());
        continue;
      }
      const Range places = even_part(std::ssize(to), run_parts, part % run_parts);
      const std::span<const Entry> a = entries_of(row, level - 1, 2 * run, operands),
                                   b = entries_of(row, level - 1, 2 * run + 1, operands);
      if (level + 1 < levels_) {
        merge_part(a, b, places, [to](Index place, const Entry& entry) { to[place] = entry; });
      } else {
        Index* const output =
            static_cast<Index*>(operands[SortProblem::output]) + row * problem_.count;
        merge_part(a, b, places,
                   [output](Index place, const Entry& entry) { output[place] = entry.index; });
      }
    }
  }

 private:
  Index level_of(std::size_t phase) const { return static_cast<Index>(phase) % levels_; }
  Range rows_of(std::size_t phase) const {
    return fixed_part(problem_.rows, round_rows_, static_cast<Index>(phase) / levels_);
  }
  Index runs(Index level) const { return divide_up(problem_.length, piece_length_ << level); }
  Index run_room(Index level) const { return std::min(problem_.count, piece_length_ << level); }
  Index parts_per_run(Index level) const { return divide_up(run_room(level), merged_per_tile); }
  Index parts_of(std::size_t phase) const {
    return rows_of(phase).count * runs(level_of(phase)) * parts_per_run(level_of(phase));
  }

  // The levels take the two halves of the workspace in turn. A run past the row's end is empty.
  std::span<Entry> entries_of(Index row, Index level, Index run, void* const* operands) const {
    if (run >= runs(level)) return {};
    const Index covered = fixed_part(problem_.length, piece_length_ << level, run).count;
    return {static_cast<Entry*>(operands[SortProblem::workspace]) +
                (level % 2 * round_rows_ + row % round_rows_) * row_entries_ +
                run * run_room(level),
            static_cast<std::size_t>(std::min(problem_.count, covered))};
  }

  SortProblem problem_;
  Index piece_length_, levels_, row_entries_, round_rows_;
  std::size_t workers_;
};

}  // namespace

KernelPointer make_kernel(const SortProblem& problem, std::size_t workers) {
  const Index piece_length = problem.count <= most_picked ? picked_per_tile : sorted_per_tile;
  if (problem.length > piece_length)
    return std::make_unique<MergeSort>(problem, piece_length, workers);
  const Index tiles =
      count_tiles(problem.rows, problem.length + 8 * problem.count, picked_per_tile, workers);
  return make_loop("sort", problem.rows, tiles, [problem](Range rows, void* const* operands) {
    for (Index row = rows.first; row < rows.end(); ++row) {
      std::ranges::transform(
          sort_piece(problem, operands[SortProblem::input], row, {0, problem.length}),
          static_cast<Index*>(operands[SortProblem::output]) + row * problem.count, &Entry::index);
    }
  });
}

}  // namespace headrace::kernels::cpu
