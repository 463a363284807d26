#include "kernels/cpu/gemm.hpp"

#include <bit>

namespace headrace::kernels::cpu {
namespace {

// Rows of B that are packed at once when it was not packed before: at most 64 KB of a panel.
constexpr Index unpacked_depth = 256;

// Strips that meet every panel before the next ones start, when B is in cache. That is few enough
// to write the output nearly in order, and enough to repay a call.
constexpr Index resident_strips = 4;

// Runs `rows` as the fewest strips, of nearly equal height since a short strip runs slowly.
void run_strips(const GemmRoutines& routines, MicroGemm& micro, Index rows) {
  const Index count = divide_up(rows, strip_rows);
  const Index low = rows >= count * (strip_rows - 1) ? strip_rows - 1 : rows / count;
  const Index tall = rows - count * low;
  const Index last_vector =
      (micro.columns - 1) >> std::countr_zero(static_cast<std::uint64_t>(routines.lanes));
  if (tall > 0) {
    micro.strips = tall;
    routines.multiply[low][last_vector](micro);
    if (tall == count) return;
    micro.a += tall * (low + 1);
    micro.destination = micro.destination.at(tall * (low + 1), 0);
    micro.upcoming += tall * micro.segments * micro.depth * micro.upcoming_step;
  }
  micro.strips = count - tall;
  routines.multiply[low - 1][last_vector](micro);
}

}  // namespace

Destination make_destination(const Epilogue& epilogue, const void* bias, const void* residual,
                             void* output, Index stride) {
  return {.data = static_cast<float*>(output),
          .stride = stride,
          .bias = epilogue.bias ? static_cast<const float*>(bias) : nullptr,
          .addend = epilogue.residual ? static_cast<const float*>(residual) : nullptr,
          .activation = epilogue.activation,
          .low = epilogue.low,
          .high = epilogue.high,
          .slope = epilogue.slope};
}

Destination for_partial_sum(Destination destination, bool first, bool last) {
  if (!first) {
    destination.bias = nullptr;
    destination.addend = destination.data;
  }
  if (!last) destination.activation = Epilogue::Activation::none;
  return destination;
}

// Two multiply-adds a lane and cycle, at 2 GHz and 80% of that peak.
Index Gemm::tile_limit() const { return routines_->lanes * 320'000; }

Panels Gemm::layout(Index k, Index n) const {
  // Panels of equal width, since a narrow last one would run slowly.
  const Index vectors = std::max<Index>(1, divide_up(n, routines_->lanes));
  const Index width = divide_up(vectors, divide_up(vectors, routines_->panel_vectors));
  return {.k = k, .n = n, .width = width * routines_->lanes, .lanes = routines_->lanes};
}

void Gemm::pack(MatrixView matrix, Index rows, Index columns, float* packed) const {
  const Index stride = round_up(columns, routines_->lanes);
  if (stride != columns) std::fill_n(packed, rows * stride, 0.0F);
  copier_.copy(matrix.data, matrix.steps, packed, {stride, 1}, rows, columns);
}

void Gemm::multiply(const PackedGemm& gemm) const {
  const Panels& layout = gemm.layout;
  MicroGemm micro{.segments = gemm.segments, .segment_stride = gemm.rows, .depth = gemm.depth};
  const auto run = [&](Range rows, Index panel) {
    const Range columns = layout.columns(panel);
    micro.a = gemm.a + rows.first;
    micro.b = gemm.b + layout.offset(panel, gemm.first_k);
    micro.b_stride = layout.stride(panel);
    micro.columns = columns.count;
    micro.destination = gemm.destination.at(rows.first, columns.first);
    run_strips(*routines_, micro, rows.count);
  };

  if (gemm.resident) {
    // Here it is A that streams from memory. If its rows adjoin, the first panel fetches ahead.
    constexpr Index group = resident_strips * strip_rows;
    const bool adjoining =
        gemm.segments == 1 && gemm.rows > 1 && gemm.a[1] == gemm.a[0] + gemm.depth;
    for (Index first = 0; first < gemm.rows;) {
      // The last group takes the leftover rows too, which alone might be a very short strip.
      const Index count = gemm.rows - first < 2 * group ? gemm.rows - first : group;
      for (Index panel = gemm.panels.first; panel < gemm.panels.end(); ++panel) {
        const bool ahead = adjoining && panel == gemm.panels.first && count > 2 * strip_rows;
        micro.upcoming =
            reinterpret_cast<const char*>(ahead ? gemm.a[first + 2 * strip_rows] : gemm.b);
        micro.upcoming_step = ahead ? strip_rows * sizeof(float) : 0;
        run({first, count}, panel);
      }
      first += count;
    }
    return;
  }

  const Index row_bytes = layout.width * Index{sizeof(float)};
  const Index streams = row_bytes > 2 * cache_line_bytes ? 2 : 1;
  const Index share = std::min(divide_up(row_bytes, streams * gemm.band_strips), cache_line_bytes);
  for (Index panel = gemm.panels.first; panel < gemm.panels.end(); ++panel) {
    const float* next = panel + 1 < gemm.panels.end()
                            ? gemm.b + layout.offset(panel + 1, gemm.first_k)
                            : gemm.following;
    micro.upcoming_step = next ? share : 0;
    const Index strip_bytes = micro.upcoming_step * gemm.segments * gemm.depth;
    micro.upcoming =
        reinterpret_cast<const char*>(next ? next : gemm.b) + gemm.strips_before * strip_bytes;
    micro.upcoming_gap = gemm.band_strips * strip_bytes;
    run({0, gemm.rows}, panel);
  }
}

// When both operands run along k and one is thin, packing would cost more than the GEMM.
bool Gemm::multiply_by_dots(MatrixView a, MatrixView b, Index m, Index k, Index n,
                            const Destination& destination) const {
  constexpr Index thin = 3;
  if (a.steps.column != 1 || b.steps.row != 1 || std::min(m, n) > thin) return false;
  auto* sums = scratch<float>(Scratch::right, std::max(m, n));
  if (m <= n) {
    for (Index row = 0; row < m; ++row) {
      routines_->dot_rows(a.at(row, 0).data, b.data, b.steps.column, n, k, sums);
      routines_->finish(sums, 0, 1, n, destination.at(row, 0));
    }
  } else {
    for (Index column = 0; column < n; ++column) {
      routines_->dot_rows(b.at(0, column).data, a.data, a.steps.row, m, k, sums);
      routines_->finish(sums, 1, m, 1, destination.at(0, column));
    }
  }
  return true;
}

void Gemm::multiply(MatrixView a, MatrixView b, Index m, Index k, Index n,
                    const Destination& destination) const {
  if (multiply_by_dots(a, b, m, k, n, destination)) return;
  const Panels panels = layout(k, n);
  const Index passes = std::max<Index>(1, divide_up(k, unpacked_depth));
  auto* rows = scratch<const float*>(Scratch::pointers, m);
  for (Index pass = 0; pass < passes; ++pass) {
    const Range depth = even_part(k, passes, pass);
    MatrixView left = a.at(0, depth.first);
    if (left.steps.column != 1) {
      auto* copy = scratch<float>(Scratch::left, m * depth.count);
      copier_.copy(left.data, left.steps, copy, {depth.count, 1}, m, depth.count);
      left = {copy, {depth.count, 1}};
    }
    for (Index row = 0; row < m; ++row) rows[row] = left.at(row, 0).data;

    const Destination target = for_partial_sum(destination, pass == 0, pass + 1 == passes);
    for (Index panel = 0; panel < panels.count(); ++panel) {
      const Range columns = panels.columns(panel);
      const Index stride = panels.stride(panel);
      MatrixView right = b.at(depth.first, columns.first);
      // Rows that lie far apart crowd into a few cache sets, which matters once they are reused.
      const bool usable = right.steps.column == 1 && stride == columns.count &&
                          (m <= Index{4} * strip_rows || right.steps.row == stride);
      if (!usable) {
        auto* copy = scratch<float>(Scratch::right, depth.count * stride);
        pack(right, depth.count, columns.count, copy);
        right = {copy, {stride, 1}};
      }
      MicroGemm micro{.a = rows,
                      .depth = depth.count,
                      .b = right.data,
                      .b_stride = right.steps.row,
                      .columns = columns.count,
                      .destination = target.at(0, columns.first),
                      .upcoming = reinterpret_cast<const char*>(right.data)};
      run_strips(*routines_, micro, m);
    }
  }
}

}  // namespace headrace::kernels::cpu
