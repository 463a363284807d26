#include "kernels/cpu/gemm.hpp"

#include <bit>

namespace headrace::kernels::cpu {
namespace {

// Rows of B that are packed at once when it was not packed before: at most 64 KB of a panel.
constexpr Index unpacked_depth = 256;

// Cuts rows into the fewest strips, of nearly equal height since a short strip runs slowly.
class Strips {
 public:
  explicit Strips(Index rows) : count_(divide_up(rows, strip_rows)), short_rows_(strip_rows - 1) {
    // Each strip of five rows makes up for one missing row.
    const Index missing = count_ * strip_rows - rows;
    if (missing > count_) short_rows_ = rows / count_;
    tall_count_ = rows - count_ * short_rows_;
  }

  Index count() const { return count_; }
  Range operator[](Index strip) const {
    return {strip * short_rows_ + std::min(strip, tall_count_),
            short_rows_ + (strip < tall_count_ ? 1 : 0)};
  }

 private:
  Index count_, short_rows_, tall_count_ = 0;
};

void run(const GemmRoutines& routines, const MicroProduct& micro, Index rows) {
  const int lane_bits = std::countr_zero(static_cast<std::uint64_t>(routines.lanes));
  routines.multiply[rows - 1][(micro.columns - 1) >> lane_bits](micro);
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
          .high = epilogue.high};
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

void Gemm::multiply(const PackedProduct& product) const {
  const Panels& layout = product.layout;
  const Strips strips(product.rows);
  MicroProduct micro{.segments = product.segments, .depth = product.depth};
  const auto run_one = [&](Index strip, Index panel) {
    const Range rows = strips[strip], columns = layout.columns(panel);
    micro.a = product.a + rows.first * product.segments;
    micro.b = product.b + layout.offset(panel, product.first_k);
    micro.b_stride = layout.stride(panel);
    micro.columns = columns.count;
    micro.destination = product.destination.at(rows.first, columns.first);
    run(*routines_, micro, rows.count);
  };

  if (product.resident) {
    // Rows outermost, so that the output is written in order.
    micro.upcoming = reinterpret_cast<const char*>(product.b);
    for (Index strip = 0; strip < strips.count(); ++strip) {
      for (Index panel = product.panels.first; panel < product.panels.end(); ++panel) {
        run_one(strip, panel);
      }
    }
    return;
  }

  const Index k = product.segments * product.depth;
  const Index share = divide_up(layout.width * Index{sizeof(float)}, product.band_strips);
  for (Index panel = product.panels.first; panel < product.panels.end(); ++panel) {
    const bool last = (panel + 1) * layout.width >= layout.n;
    const float* next = product.b;
    micro.upcoming_step = last && !product.followed ? 0 : std::min(share, cache_line_bytes);
    if (micro.upcoming_step != 0) {
      next += last ? layout.size() + layout.offset(0, product.first_k)
                   : layout.offset(panel + 1, product.first_k);
    }
    for (Index strip = 0; strip < strips.count(); ++strip) {
      micro.upcoming = reinterpret_cast<const char*>(next) +
                       (product.strips_before + strip) * micro.upcoming_step * k;
      run_one(strip, panel);
    }
  }
}

void Gemm::multiply_panel(MicroProduct micro, Index rows) const {
  const Strips strips(rows);
  const float* const* a = micro.a;
  const Destination destination = micro.destination;
  micro.upcoming = reinterpret_cast<const char*>(micro.b);
  for (Index strip = 0; strip < strips.count(); ++strip) {
    micro.a = a + strips[strip].first;
    micro.destination = destination.at(strips[strip].first, 0);
    run(*routines_, micro, strips[strip].count);
  }
}

// When both operands run along k and one is thin, packing would cost more than the product.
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
      multiply_panel({.a = rows,
                      .depth = depth.count,
                      .b = right.data,
                      .b_stride = right.steps.row,
                      .columns = columns.count,
                      .destination = target.at(0, columns.first)},
                     m);
    }
  }
}

}  // namespace headrace::kernels::cpu
