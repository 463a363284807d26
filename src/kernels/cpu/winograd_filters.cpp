#include "kernels/cpu/winograd_filters.hpp"

#include "kernels/cpu/packing.hpp"

namespace headrace::kernels::cpu {
namespace {

// The matrices for so many input channels stay near the core, and repay adding up in the sums.
constexpr Index combined_channels = 128;

}  // namespace

WinogradFilters::WinogradFilters(const FilterProblem& filter)
    : size(winograd_size(filter.format)),
      positions((size + 2) * (size + 2)),
      routines(winograd_routines()[size / 2 - 1]),
      layout(Gemm().layout(filter.input_channels, filter.output_channels)),
      given_(filter.dtype),
      format_(filter.format) {
  if (in_pairs()) gemm = Gemm({DType::bf16, WeightFormat::Layout::pairs});
}

std::size_t WinogradFilters::packed_bytes() const {
  return (keeps_taps() ? taps : positions) * layout.size() * size_of(format_.storage);
}

KernelPointer WinogradFilters::make_packer(std::size_t workers) const {
  if (keeps_taps()) {
    const WeightMatrices weights{given_, 1, layout.n, layout.k, taps, 1, layout.k * taps, taps};
    return make_narrow_packer(weights, {given_, WeightFormat::Layout::panels}, {0, layout.n},
                              workers);
  }
  constexpr Index block_channels = 8;  // Keeps a block in the first-level cache.
  const Index channel_blocks = divide_up(layout.k, block_channels);
  const Index count = layout.count() * channel_blocks;
  const Index block_bytes =
      block_channels * (taps + positions) * layout.width * (in_pairs() ? 16 : 4);
  return make_loop("pack winograd filters", count,
                   count_tiles(count, block_bytes, tile_bytes, workers),
                   [*this, channel_blocks](Range blocks, void* const* operands) {
                     for (Index block = blocks.first; block < blocks.end(); ++block) {
                       pack_block(operands[PackSlots::weights], block / channel_blocks,
                                  fixed_part(layout.k, block_channels, block % channel_blocks),
                                  operands[PackSlots::packed]);
                     }
                   });
}

void WinogradFilters::pack_block(const void* filters, Index panel, Range channels,
                                 void* packed) const {
  const Range columns = layout.columns(panel);
  const Index stride = layout.stride(panel), terms = channels.count * taps;
  const Index first = (columns.first * layout.k + channels.first) * taps;
  MatrixView given{static_cast<const float*>(filters) + (is_half(given_) ? 0 : first),
                   {1, layout.k * taps}};
  if (is_half(given_)) {
    auto* const wide = scratch<float>(Scratch::left, columns.count * terms);
    for (Index i = 0; i < columns.count; ++i) {
      const LoopInput halves{static_cast<const std::uint16_t*>(filters) + first +
                             i * layout.k * taps};
      element_routines().find_cast(given_, DType::f32)(&halves, wide + i * terms, terms);
    }
    given = {wide, {1, terms}};
  }
  auto* const transposed = scratch<float>(Scratch::block, terms * stride);
  gemm.pack(given, terms, columns.count, transposed);
  auto* const wide = scratch<float>(Scratch::right, positions * stride);
  for (Index i = 0; i < channels.count; ++i) {
    const Index channel = channels.first + i;
    if (!in_pairs()) {
      routines.filter(transposed + i * taps * stride, stride,
                      static_cast<float*>(packed) + layout.offset(panel, channel), layout.size());
      continue;
    }
    routines.filter(transposed + i * taps * stride, stride, wide, stride);
    gemm.kernel().prepare(wide, positions * stride, format_, wide);
    auto* to =
        static_cast<std::uint16_t*>(packed) + layout.offset(panel, channel & -2) + channel % 2;
    for (Index position = 0; position < positions; ++position, to += layout.size())
      gemm.copier().copy(reinterpret_cast<std::uint16_t*>(wide) + position * stride, {0, 1}, to,
                         {0, 2}, 1, stride, 2);
  }
}

void WinogradFilters::transform_row(const void* packed, Index row, Index panel, Range channels,
                                    float* to, Index position_stride) const {
  const Index stride = layout.stride(panel);
  routines.filter_row(format_.storage, kept_at(packed, panel, 0, channels.first), layout.k * stride,
                      row, channels.count * stride, to, position_stride);
}

KernelPointer WinogradFilters::make_transform(std::size_t workers) const {
  const Index side = size + 2, count = side * layout.count();
  return make_loop("transform filters", count,
                   count_tiles(count, 6 * side * layout.k * layout.width, tile_bytes, workers),
                   [*this, side](Range items, void* const* operands) {
                     for (Index item = items.first; item < items.end(); ++item) {
                       const Index row = item % side, panel = item / side;
                       transform_row(operands[PackSlots::weights], row, panel, {0, layout.k},
                                     static_cast<float*>(operands[PackSlots::packed]) +
                                         row * side * layout.size() + layout.offset(panel, 0),
                                     layout.size());
                     }
                   });
}

void WinogradFilters::multiply_row(Index row, const PackedGemm& product, Index input_stride,
                                   Index sum_stride) const {
  // An odd number of cache lines, so that the matrices fall in different sets.
  const Index side = size + 2, matrix_floats = combined_channels * layout.width + max_lanes;
  auto* const matrices = scratch<float>(Scratch::right, side * matrix_floats);
  auto* const inputs = scratch<const void*>(Scratch::left, product.rows);
  for (Index panel = product.panels.first; panel < product.panels.end(); ++panel) {
    const Range columns = layout.columns(panel);
    // Meanwhile the next panel's taps are fetched. Each GEMM asks for as many bytes as it reads.
    const Index next = (panel + 1) % layout.count(),
                next_row = next > panel ? row : (row + 1) % side;
    Index fetched = kept().offset(next, next_row + 1 == side ? 6 * layout.k : 0);
    const Index end = kept().offset(next, (next_row == 0 ? 3 : taps) * layout.k);
    for (Index piece = 0; piece * combined_channels < product.depth; ++piece) {
      const Range depth = fixed_part(product.depth, combined_channels, piece);
      transform_row(product.b, row, panel, {product.first_k + depth.first, depth.count}, matrices,
                    matrix_floats);
      for (Index column = 0; column < side; ++column, fetched += 2 * depth.count * layout.width) {
        for (Index i = 0; i < product.rows; ++i)
          inputs[i] = static_cast<const float*>(product.a[i]) + column * input_stride + depth.first;
        gemm.multiply(
            {.a = inputs,
             .rows = product.rows,
             .depth = depth.count,
             .b = matrices + column * matrix_floats,
             .layout = {depth.count, columns.count, layout.width, layout.lanes},
             .panels = {0, 1},
             .destination = for_partial_sum(
                 product.destination.at(0, column * sum_stride + columns.first), piece == 0, false),
             .band_strips = divide_up(product.rows, strip_rows),
             .following = fetched < end ? kept().at(product.b, fetched) : nullptr});
      }
    }
  }
}

void WinogradFilters::restore(const void* packed, Index panel, Range channels, float* to) const {
  const Index stride = layout.stride(panel), tap_stride = channels.count * stride;
  if (keeps_taps()) {
    for (Index tap = 0; tap < taps; ++tap) {
      const LoopInput halves{kept_at(packed, panel, tap, channels.first)};
      element_routines().find_cast(format_.storage, DType::f32)(&halves, to + tap * tap_stride,
                                                                tap_stride);
    }
    return;
  }
  auto* const wide = scratch<float>(Scratch::left, positions * stride);
  for (Index channel = channels.first; channel < channels.end(); ++channel, to += stride) {
    if (!in_pairs()) {
      routines.restore_filter(static_cast<const float*>(packed) + layout.offset(panel, channel),
                              layout.size(), stride, to, tap_stride);
      continue;
    }
    const auto* const from =
        static_cast<const BFloat16*>(packed) + layout.offset(panel, channel & -2) + channel % 2;
    for (Index position = 0; position < positions; ++position) {
      for (Index i = 0; i < stride; ++i)
        wide[position * stride + i] = static_cast<float>(from[position * layout.size() + 2 * i]);
    }
    routines.restore_filter(wide, stride, stride, to, tap_stride);
  }
}

}  // namespace headrace::kernels::cpu
