#include "kernels/cpu/gemm_tiling.hpp"

#include <utility>

namespace headrace::kernels::cpu {
namespace {

// Storing an output takes about as long as this many of its multiply-adds.
constexpr Index store_cost = 32;
// In the same unit: the time for a row to point at a segment, and perhaps to copy or to sum it.
constexpr Index segment_cost = 256;
// With fewer rows than this, memory cannot deliver the weights as fast as they are used.
constexpr Index memory_bound_rows = 16;

}  // namespace

GemmTiling::GemmTiling(const Gemm& gemm, const Shape& shape, std::size_t workers)
    : shape_(shape),
      workers_(std::max<Index>(1, static_cast<Index>(workers))),
      strips_(divide_up(shape.rows, strip_rows)) {
  const Panels& layout = shape.layout;
  const Gemm::Step& step = gemm.step();
  const Index cache = caches().level2;

  // The second-level cache holds a panel, the next one as it arrives, and a band of A. One strip
  // uses a panel only once, so then the depth is cut only to keep a tile short.
  Index deepest =
      divide_up(gemm.tile_limit() / memory_bound_rows / layout.width, step.work * shape.repeats);
  if (strips_ > 1) deepest = std::min(deepest, divide_up(cache / 4 / layout.width, layout.unit));
  const Index depth = layout.k / shape.segments;
  if (depth > deepest) {
    segment_parts_ = shape.segments;
    depth_parts_ = divide_up(depth, deepest);
  } else if (depth > 0) {
    segment_parts_ =
        divide_up(shape.segments,
                  std::min(deepest / depth, gemm.tile_limit() / memory_bound_rows / segment_cost));
  }
  const Index k = divide_up(layout.k, phase_count());

  const Index columns = round_up(layout.n, layout.lanes);
  const Index row_work = shape.repeats * columns * (k * step.work + store_cost) +
                         (divide_up(shape.segments, segment_parts_) - 1) * segment_cost;
  const Index matrix_work = std::max(shape.rows, memory_bound_rows) * row_work;
  // That is the cost if B comes from memory. In a loop B stays in the cache and is read four times
  // as fast, so tiles of few rows are kept larger.
  const bool has_few_rows = shape.rows < memory_bound_rows;
  const Index least_work = has_few_rows ? gemm.tile_limit() / 4 : 0;
  const Index work =
      std::max(least_work, tile_work(shape.matrices * matrix_work, gemm.tile_limit(), workers));
  const Index tiles = divide_up(matrix_work, work);

  // Workers that split the rows each read all of B, and those that split the panels all of A.
  const bool split_rows =
      shape.rows * shape.own_steps * step.a_bytes >= layout.k * layout.n * layout.unit;
  resident_ = split_rows && k * columns * layout.unit <= cache / 2 && tiles <= strips_;
  if (resident_) {
    bands_ = std::min(strips_, tiles > workers_ ? round_up(tiles, workers_) : tiles);
    return;
  }

  const Index a_bytes = shape.rows * std::min(shape.own_steps, k) * step.a_bytes;
  bands_ = std::max<Index>(1, divide_up(a_bytes, cache / 2));
  if (split_rows && shape.matrices == 1) bands_ = round_up(bands_, workers_);
  bands_ = std::min({bands_, strips_, tiles});
  const Index band_tiles = divide_up(tiles, bands_);
  panel_groups_ = std::min(band_tiles, layout.count());
  if (has_few_rows && panel_groups_ > 1) {
    // So few tiles balance only if each worker has as many.
    panel_groups_ = round_up(panel_groups_, workers_);
    if (2 * panel_groups_ > layout.count()) panel_groups_ = layout.count();
  } else {
    // Groups of unequal size would not balance, so prefer a count that divides the panels.
    while (layout.count() % panel_groups_ != 0 && panel_groups_ * 4 > layout.count())
      ++panel_groups_;
  }
  chunks_ = std::min(divide_up(band_tiles, panel_groups_), strips_ / bands_);
  // Each chunk would write the panel out again.
  const Index whole_tiles = shape.matrices * bands_ * panel_groups_;
  if ((shape.repeats > 1 || gemm.kernel().expand != nullptr) && whole_tiles >= 2 * workers_)
    chunks_ = std::min(chunks_, divide_up(matrix_work / bands_ / panel_groups_, gemm.tile_limit()));
}

Index GemmTiling::first_k(Index phase) const {
  if (phase == 0) return 0;
  const Index depth = shape_.layout.k / shape_.segments;
  return even_part(shape_.segments, segment_parts_, phase / depth_parts_).first * depth +
         even_part(depth, depth_parts_, phase % depth_parts_).first;
}

// A worker usually runs one even share of the tile numbers, and the same one in the next phase.
std::optional<Index> GemmTiling::following(Index phase, Index number) const {
  if (resident_) return std::nullopt;
  const Index tiles = tile_count(), worker = quotient(number * workers_, tiles);
  Index run = quotient(number, chunks_) + 1;  // The chunks of a run use the same panels.
  if (run * chunks_ * workers_ >= (worker + 1) * tiles) {
    if (++phase == phase_count()) return std::nullopt;
    run = divide_up(worker * tiles, workers_) / chunks_;
  }
  const Panels& layout = shape_.layout;
  const Index band = quotient(run, panel_groups_);
  const Index panel = even_part(layout.count(), panel_groups_, run - band * panel_groups_).first;
  return quotient(band, bands_) * layout.size() + layout.offset(panel, first_k(phase));
}

GemmTiling::Tile GemmTiling::tile(std::size_t phase, std::size_t number) const {
  auto rest = static_cast<Index>(number);
  const auto take = [&rest](Index count) {
    if (count == 1) return Index{0};
    const Index whole = std::exchange(rest, quotient(rest, count));
    return whole - rest * count;
  };
  const Index chunk = take(chunks_), panel_group = take(panel_groups_);
  const Range band = even_part(strips_, bands_, take(bands_));
  const Range strips = even_part(band.count, chunks_, chunk);
  const Index first_row = quotient(shape_.rows * (band.first + strips.first), strips_);
  const Index end_row = quotient(shape_.rows * (band.first + strips.end()), strips_);

  const auto step = static_cast<Index>(phase);
  const Index depth = quotient(shape_.layout.k, shape_.segments),
              segment_part = quotient(step, depth_parts_);
  Tile tile{.matrix = rest,
            .rows = {first_row, end_row - first_row},
            .segments = even_part(shape_.segments, segment_parts_, segment_part),
            .depth = even_part(depth, depth_parts_, step - segment_part * depth_parts_),
            .first_phase = step == 0,
            .last_phase = step + 1 == phase_count(),
            .following = following(step, static_cast<Index>(number))};
  tile.product = {.rows = tile.rows.count,
                  .segments = tile.segments.count,
                  .depth = tile.depth.count,
                  .layout = shape_.layout,
                  .panels = even_part(shape_.layout.count(), panel_groups_, panel_group),
                  .first_k = first_k(step),
                  .resident = resident_,
                  .strips_before = strips.first,
                  .band_strips = band.count,
                  .all_rows = shape_.rows};
  return tile;
}

void run_tile_gemm(const Gemm& gemm, GemmTiling::Tile& tile, const void* const* a,
                   const void* packed, const Destination& destination) {
  PackedGemm& product = tile.product;
  product.a = a;
  product.b = product.layout.at(packed, tile.matrix * product.layout.size());
  if (tile.following) product.following = product.layout.at(packed, *tile.following);
  product.destination =
      for_partial_sum(destination.at(tile.rows.first, 0), tile.first_phase, tile.last_phase);
  gemm.multiply(product);
}

}  // namespace headrace::kernels::cpu
