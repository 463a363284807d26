// When few of many elements are wanted, the piece is split into interleaved groups. For the top k,
// the k-th best of the groups' extremes is a threshold, the bar, which every wanted element reaches
// and few others do. Both passes run on vectors, and only what reaches the bar is sorted.

#include "kernels/cpu/selection.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/dispatch.hpp"

namespace headrace::kernels::cpu {
namespace {

// The elements that a tile has time to sort, and to look through.
constexpr Index sorted_per_tile = 4096, picked_per_tile = 65'536;
// A group has at least this many elements, or finding the bar would cost more than it saves.
constexpr Index least_group = 4;
// Up to here, comparing all pairs is faster than the passes of a radix sort.
constexpr Index most_ranked = 40;

template <class T>
std::uint64_t key_of(T x) {
  if constexpr (std::is_unsigned_v<T>) {
    return x;
  } else if constexpr (std::is_integral_v<T>) {
    using Bits = std::make_unsigned_t<T>;
    return static_cast<Bits>(x) ^ (std::uint64_t{1} << (8 * sizeof(T) - 1));
  } else {
    using Wide = std::conditional_t<std::is_floating_point_v<T>, T, float>;
    using Bits = std::conditional_t<sizeof(Wide) == 8, std::uint64_t, std::uint32_t>;
    constexpr int sign = 8 * sizeof(Bits) - 1;
    const Wide number = static_cast<Wide>(x) + Wide{0};  // Which makes -0 into 0.
    const auto bits = std::bit_cast<Bits>(number);
    return std::isnan(number) ? ~Bits{0} : bits ^ (-(bits >> sign) | Bits{1} << sign);
  }
}

// An entry's place is the number of those that go before it, which takes no branch to count.
void sort_by_rank(const SortEntry* from, Index count, SortEntry* to) {
  for (Index i = 0; i < count; ++i) {
    const std::uint64_t key = from[i].key;
    Index rank = 0;
    for (Index other = 0; other < i; ++other) rank += from[other].key <= key ? 1 : 0;
    for (Index other = i + 1; other < count; ++other) rank += from[other].key < key ? 1 : 0;
    to[rank] = from[i];
  }
}

// A stable sort. The result lies in one of the two arrays, and they swap so that it is `entries`.
void sort_entries(SortEntry*& entries, SortEntry*& spare, Index count) {
  if (count <= most_ranked) {
    sort_by_rank(entries, count, spare);
    return std::swap(entries, spare);
  }
  std::uint64_t varying = 0;
  for (Index i = 1; i < count; ++i) varying |= entries[i].key ^ entries[0].key;
  constexpr std::uint64_t digits = 256;
  while (varying != 0) {
    const int shift = std::countr_zero(varying);
    varying &= ~((digits - 1) << shift);
    std::uint32_t starts[digits] = {};
    const std::span<const SortEntry> from(entries, count);
    SortEntry* const to = spare;
    for (const SortEntry& entry : from) ++starts[(entry.key >> shift) % digits];
    std::exclusive_scan(starts, starts + digits, starts, 0U);
    for (const SortEntry& entry : from) to[starts[(entry.key >> shift) % digits]++] = entry;
    std::swap(entries, spare);
  }
}

}  // namespace

Selector::Selector(const SortProblem& problem)
    : problem_(problem),
      extremes_(fold_routines(problem.descending ? ReduceOp::max : ReduceOp::min, problem.dtype)),
      bytes_(static_cast<Index>(size_of(problem.dtype))),
      groups_(round_up(problem.count + problem.count / 2 + 1, 16)) {}

Index Selector::piece_length() const {
  if (extremes_.fold == nullptr || groups_ > sorted_per_tile) return sorted_per_tile;
  return std::clamp(512 * problem_.count, picked_per_tile / 4, picked_per_tile);
}

// Makes entries for the values at `places`, or for the first `count` values if that is null.
void Selector::make_entries(const void* values, const std::uint32_t* places, Index count,
                            Index first_index, SortEntry* entries) const {
  const std::uint64_t flip = problem_.descending ? UINT64_MAX : 0;
  dispatch(problem_.dtype, [=]<class T>(std::type_identity<T>) {
    for (Index i = 0; i < count; ++i) {
      const Index place = places != nullptr ? places[i] : i;
      entries[i] = {key_of(static_cast<const T*>(values)[place]) ^ flip, first_index + place};
    }
  });
}

Selector::Bar Selector::find_bar(const std::byte* values, Index length) const {
  auto* const best = scratch<std::byte>(Scratch::sums, groups_ * bytes_);
  for (Index first = 0; first < groups_; first += FoldBlock::most_columns) {
    extremes_.fold({values + first * bytes_, groups_, length / groups_,
                    std::min(FoldBlock::most_columns, groups_ - first)},
                   best + first * bytes_);
  }
  auto* entries = scratch<SortEntry>(Scratch::block, 2 * groups_);
  SortEntry* spare = entries + groups_;
  make_entries(best, nullptr, groups_, 0, entries);
  sort_entries(entries, spare, groups_);
  const SortEntry& last = entries[problem_.count - 1];
  Bar bar{.key = last.key};
  std::memcpy(bar.value, best + last.index * bytes_, bytes_);
  return bar;
}

std::span<const SortEntry> Selector::pick(const std::byte* values, Range piece) const {
  constexpr Index stretch = 1024;
  const Bar bar = find_bar(values, piece.count);
  // NaN is the last in a rising order, but no number reaches it.
  const std::uint64_t nan_key = problem_.dtype == DType::f64 ? UINT64_MAX : UINT32_MAX;
  const bool filters = problem_.descending || bar.key != nan_key;
  std::uint32_t places[stretch];
  const Index room = 2 * groups_ + stretch;
  auto* entries = scratch<SortEntry>(Scratch::block, 2 * room);
  SortEntry* spare = entries + room;
  Index held = 0;
  std::uint64_t last_key = bar.key;
  for (Index first = 0; first < piece.count; first += stretch) {
    const std::byte* const part = values + first * bytes_;
    Index found = std::min(stretch, piece.count - first);
    if (filters) found = extremes_.collect(part, found, bar.value, places);
    make_entries(part, filters ? places : nullptr, found, piece.first + first, spare);
    for (Index i = 0; i < found; ++i) {
      entries[held] = spare[i];
      held += spare[i].key <= last_key ? 1 : 0;
    }
    if (held + stretch <= room) continue;
    // Many are equal. From here on, an element must beat the last that is wanted.
    sort_entries(entries, spare, held);
    held = problem_.count;
    if (entries[held - 1].key == 0) break;
    last_key = entries[held - 1].key - 1;
  }
  sort_entries(entries, spare, held);
  return {entries, static_cast<std::size_t>(problem_.count)};
}

std::span<const SortEntry> Selector::select(const void* input, Index row, Range piece) const {
  const std::byte* const values =
      static_cast<const std::byte*>(input) + (row * problem_.length + piece.first) * bytes_;
  if (extremes_.fold != nullptr && piece.count >= least_group * groups_) return pick(values, piece);
  auto* entries = scratch<SortEntry>(Scratch::block, 2 * piece.count);
  SortEntry* spare = entries + piece.count;
  make_entries(values, nullptr, piece.count, piece.first, entries);
  sort_entries(entries, spare, piece.count);
  return {entries, static_cast<std::size_t>(std::min(problem_.count, piece.count))};
}

}  // namespace headrace::kernels::cpu
