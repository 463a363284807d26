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
void run_strips(const MicroKernel& kernel, Index lanes, MicroGemm& micro, Index rows) {
  const Index count = divide_up(rows, strip_rows);
  const Index low = rows >= count * (strip_rows - 1) ? strip_rows - 1 : rows / count;
  const Index tall = rows - count * low;
  const Index last_vector =
      (micro.columns - 1) >> std::countr_zero(static_cast<std::uint64_t>(lanes));
  if (tall > 0) {
    micro.strips = tall;
    kernel.multiply[low][last_vector](micro);
    if (tall == count) return;
    micro.a += tall * (low + 1);
    micro.row += tall * (low + 1);
    micro.destination = micro.destination.at(tall * (low + 1), 0);
    micro.upcoming += tall * micro.segments * micro.depth * micro.upcoming_step;
  }
  micro.strips = count - tall;
  kernel.multiply[low - 1][last_vector](micro);
}

}  // namespace

Index vector_lanes() { return gemm_routines().lanes; }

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

Gemm::Gemm(const WeightFormat& format) : format_(format) {
  using Layout = WeightFormat::Layout;
  if (format.layout == Layout::quads) {
    kernel_ = &byte_kernel();
    step_ = {.terms = 4, .work = kernel_->cost};
  } else if (format.layout == Layout::blocks) {
    kernel_ = &block_kernel(format);
    const auto [bits, length, zero_points, rounds_input] = format.blocks;
    step_ = {
        length, rounds_input ? length + Index{sizeof(BlockTrailer)} : 4 * Index{length},
        length * bits / 8 + static_cast<Index>(size_of(format.storage)) + (zero_points ? 1 : 0),
        rounds_input ? length / 4 * kernel_->cost + 3 : length};
  } else if (format.layout == Layout::pairs) {
    kernel_ = &routines_->pairs;
    step_.terms = 2;
  } else if (is_half(format.storage)) {
    kernel_ = format.storage == DType::f16 ? &routines_->f16_weights : &routines_->bf16_weights;
    step_.b_bytes = 2;
  }
}

std::string_view Gemm::name(Use use) const {
  const auto of = [use](const std::array<std::string_view, 4>& names) {
    return names[static_cast<std::size_t>(use)];
  };
  using Layout = WeightFormat::Layout;
  if (format_.layout == Layout::quads)
    return of({"int8 gemv", "int8 gemm", "int8 pointwise convolution", "int8 direct convolution"});
  if (format_.layout == Layout::pairs)
    return of({"bf16 gemv", "bf16 gemm", "bf16 pointwise convolution", "bf16 direct convolution"});
  if (format_.blocks.rounds_input) return of({"int8 block gemv", "int8 block gemm"});
  if (format_.layout == Layout::blocks) return of({"block gemv", "block gemm"});
  return of({"gemv", "gemm", "pointwise convolution", "direct convolution"});
}

// Two multiply-adds a lane and cycle, at 2 GHz and 80% of that peak.
Index Gemm::tile_limit() const { return routines_->lanes * 320'000; }

Panels Gemm::layout(Index steps, Index n) const {
  if (format_.layout == WeightFormat::Layout::blocks) {
    const Index width = routines_->panel_vectors * routines_->lanes;
    return {steps, n, width, width, step_.b_bytes};
  }
  // Panels of equal width, since a narrow last one would run slowly.
  const Index vectors = std::max<Index>(1, divide_up(n, routines_->lanes));
  const Index width = divide_up(vectors, divide_up(vectors, routines_->panel_vectors));
  return {steps, n, width * routines_->lanes, routines_->lanes, step_.b_bytes};
}

void Gemm::pack(MatrixView matrix, Index rows, Index columns, float* packed) const {
  const Index stride = round_up(columns, routines_->lanes);
  if (stride != columns) std::fill_n(packed, rows * stride, 0.0F);
  copier_.copy(matrix.data, matrix.steps, packed, {stride, 1}, rows, columns);
}

void Gemm::multiply(const PackedGemm& gemm) const {
  if (kernel_->expand != nullptr && gemm.all_rows > kernel_->most_rows)
    return multiply_expanded(gemm);
  const Panels& layout = gemm.layout;
  const auto start_of = [&](Index panel) {
    return layout.at(gemm.b, layout.offset(panel, gemm.first_k));
  };
  MicroGemm micro{.segments = gemm.segments,
                  .segment_stride = gemm.rows,
                  .depth = gemm.depth,
                  .integers = gemm.integers,
                  .first_step = gemm.first_k,
                  .format = &format_,
                  .finish = routines_->finish};
  const auto run = [&](Range rows, Index panel) {
    const Range columns = layout.columns(panel);
    micro.a = gemm.a + rows.first;
    micro.b = start_of(panel);
    micro.b_stride = layout.stride(panel) * layout.unit;
    micro.columns = columns.count;
    micro.destination = gemm.destination.at(rows.first, columns.first);
    micro.row = rows.first;
    micro.column = gemm.first_column + columns.first;
    if (gemm.safe != nullptr) micro.safe = gemm.safe + layout.safe_steps_before(panel);
    run_strips(*kernel_, routines_->lanes, micro, rows.count);
  };

  if (gemm.resident) {
    // Here it is A that streams from memory. If its rows adjoin, the first panel fetches ahead.
    constexpr Index group = resident_strips * strip_rows;
    const bool adjoining =
        gemm.segments == 1 && gemm.rows > 1 &&
        gemm.a[1] == static_cast<const char*>(gemm.a[0]) + gemm.depth * step_.a_bytes;
    for (Index first = 0; first < gemm.rows;) {
      // The last group takes the leftover rows too, which alone might be a very short strip.
      const Index count = gemm.rows - first < 2 * group ? gemm.rows - first : group;
      for (Index panel = gemm.panels.first; panel < gemm.panels.end(); ++panel) {
        const bool ahead = adjoining && panel == gemm.panels.first && count > 2 * strip_rows;
        micro.upcoming = static_cast<const char*>(ahead ? gemm.a[first + 2 * strip_rows] : gemm.b);
        micro.upcoming_step = ahead ? strip_rows * step_.a_bytes : 0;
        run({first, count}, panel);
      }
      first += count;
    }
    return;
  }

  const Index row_bytes = layout.width * layout.unit;
  const Index streams = row_bytes > 2 * cache_line_bytes ? 2 : 1;
  // A short strip that is alone fetches all of the next panel, in order.
  const bool alone = gemm.band_strips == 1 && gemm.rows <= short_strip_rows && layout.unit <= 4;
  const Index share = alone ? row_bytes
                            : std::min(divide_up(row_bytes, streams * gemm.band_strips),
                                       cache_line_bytes * divide_up(layout.unit, 4));
  for (Index panel = gemm.panels.first; panel < gemm.panels.end(); ++panel) {
    const void* next = panel + 1 < gemm.panels.end() ? start_of(panel + 1) : gemm.following;
    micro.upcoming_step = next ? share : 0;
    const Index strip_bytes = micro.upcoming_step * gemm.segments * gemm.depth;
    micro.upcoming =
        static_cast<const char*>(next ? next : gemm.b) + gemm.strips_before * strip_bytes;
    micro.upcoming_gap = alone ? 2 * cache_line_bytes : gemm.band_strips * strip_bytes;
    run({0, gemm.rows}, panel);
  }
}

// Decodes each piece of a panel to f32 once, for all the rows. It is only for a matmul, and uses
// the scratch slots `left` and `right`.
void Gemm::multiply_expanded(const PackedGemm& gemm) const {
  const Panels& layout = gemm.layout;
  const Index piece = divide_up(unpacked_depth / 2, step_.terms);
  auto* const floats = scratch<float>(Scratch::right, piece * step_.terms * layout.width);
  auto* const rows = scratch<const void*>(Scratch::left, gemm.rows);
  for (Index panel = gemm.panels.first; panel < gemm.panels.end(); ++panel) {
    const Range columns = layout.columns(panel);
    for (Index first = 0; first < gemm.depth; first += piece) {
      const Index count = std::min(piece, gemm.depth - first);
      const Index b_stride = layout.stride(panel) * layout.unit;
      const char* const b = layout.at(gemm.b, layout.offset(panel, gemm.first_k + first));
      kernel_->expand({.depth = count, .b = b, .b_stride = b_stride, .format = &format_}, floats,
                      layout.width);
      for (Index row = 0; row < gemm.rows; ++row)
        rows[row] = static_cast<const char*>(gemm.a[row]) + first * step_.a_bytes;
      // The strips fetch the piece that lies next in memory.
      const Index strips = divide_up(gemm.rows, strip_rows);
      MicroGemm micro{.a = rows,
                      .depth = count * step_.terms,
                      .b = floats,
                      .b_stride = layout.width * Index{sizeof(float)},
                      .columns = columns.count,
                      .destination = for_partial_sum(gemm.destination.at(0, columns.first),
                                                     first == 0, first + count == gemm.depth),
                      .upcoming = b + count * b_stride,
                      .upcoming_step = divide_up(b_stride, step_.terms * strips)};
      run_strips(routines_->floats, routines_->lanes, micro, gemm.rows);
    }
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
  auto* rows = scratch<const void*>(Scratch::pointers, m);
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
                      .b_stride = right.steps.row * Index{sizeof(float)},
                      .columns = columns.count,
                      .destination = target.at(0, columns.first),
                      .upcoming = reinterpret_cast<const char*>(right.data)};
      run_strips(routines_->floats, routines_->lanes, micro, m);
    }
  }
}

}  // namespace headrace::kernels::cpu
