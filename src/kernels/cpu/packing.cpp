#include "kernels/cpu/packing.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/cpu/extensions.hpp"

namespace headrace::kernels::cpu {
namespace {

// The ways to store one weight.
std::uint16_t same_bits(std::uint16_t bits) { return bits; }
std::int8_t same_byte(std::int8_t byte) { return byte; }
std::int8_t signed_byte(std::uint8_t byte) { return static_cast<std::int8_t>(byte - 128); }
template <class From>
std::uint16_t rounded_to_bf16(From value) {
  const auto wide = static_cast<float>(value);
  const auto bits = std::bit_cast<std::uint32_t>(wide);
  return std::isnan(wide) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

struct PanelPart {
  Index group = 0, panel = 0;
  Range steps;
};

// Loops of this many elements, between arrays that cannot overlap, become baseline vectors.
constexpr Index short_loop = 16;

// A whole step whose terms are `term_stride` apart. It gives the columns that it has packed.
template <class From, class To, To (*Store)(From), int Terms>
Index pack_step(const From* __restrict from, Index term_stride, Index column_stride, Index columns,
                To* __restrict to) {
  Index done = 0;
  for (; term_stride == 1 && done < columns; ++done) {
    for (Index term = 0; term < Terms; ++term)
      to[done * Terms + term] = Store(from[done * column_stride + term]);
  }
  for (; column_stride == 1 && done + short_loop <= columns; done += short_loop) {
    for (Index i = 0; i < short_loop; ++i) {
#pragma GCC unroll 4
      for (Index term = 0; term < Terms; ++term)
        to[(done + i) * Terms + term] = Store(from[term * term_stride + done + i]);
    }
  }
  return done;
}

template <class From, class To, To (*Store)(From), int Terms>
void pack_steps(const WeightMatrices& weights, const Panels& layout, const PanelPart& part,
                void* const* operands) {
  const Range columns = layout.columns(part.panel);
  const Index first_column = part.group * weights.n + columns.first;
  const Index stride = layout.stride(part.panel), column_stride = weights.column_stride;
  const Index run = weights.channels * weights.run_taps, run_steps = divide_up(run, Terms);
  const From* const from =
      static_cast<const From*>(operands[PackSlots::weights]) + first_column * column_stride;
  To* const packed = static_cast<To*>(operands[PackSlots::packed]);
  To* to =
      packed + (part.group * layout.size() + layout.offset(part.panel, part.steps.first)) * Terms;
  std::fill_n(to, part.steps.count * stride * Terms, 0);
  for (Index step = part.steps.first; step < part.steps.end(); ++step, to += stride * Terms) {
    const Index segment = quotient(step, run_steps), first = (step - segment * run_steps) * Terms;
    const Index done = weights.taps == 1 && first + Terms <= run
                           ? pack_step<From, To, Store, Terms>(
                                 from + first * weights.channel_stride, weights.channel_stride,
                                 column_stride, columns.count, to)
                           : 0;
    for (Index term = first; term < std::min(run, first + Terms) && done < columns.count; ++term) {
      const Index tap = quotient(term, weights.channels);
      const From* const row = from + (term - tap * weights.channels) * weights.channel_stride +
                              segment * weights.run_taps + tap;
      To* const lane = to + (term - first);
      for (Index i = done; i < columns.count; ++i) lane[i * Terms] = Store(row[i * column_stride]);
    }
  }
}

// Enters some steps of `quads`, just packed, in the trailer.
void fill_trailer(const Gemm& gemm, const QuadTrailer& trailer, const Panels& layout,
                  const PanelPart& part, void* packed) {
  constexpr Index terms = 4;
  auto* const bytes = static_cast<std::int8_t*>(packed);
  const Range columns = layout.columns(part.panel);
  const Index stride = layout.stride(part.panel);
  const std::int8_t* const start =
      bytes + (part.group * layout.size() + layout.offset(part.panel, part.steps.first)) * terms;
  static_assert(SafeSteps::count <= 256, "the sums must fit in 16 bits");
  std::array<std::int16_t, max_panel_vectors * max_lanes * terms> totals{};
  for (Index step = 0; step < part.steps.count; ++step) {
    const auto add = [&, from = start + step * stride * terms](Index i) {
      totals[i] = static_cast<std::int16_t>(totals[i] + from[i]);
    };
    Index done = 0;
    for (; done + short_loop <= stride * terms; done += short_loop) {
      for (Index i = 0; i < short_loop; ++i) add(done + i);
    }
    for (; done < stride * terms; ++done) add(done);
  }
  auto* const sums = reinterpret_cast<std::uint32_t*>(bytes + trailer.column_sums) +
                     part.group * layout.n + columns.first;
  if (part.steps.first == 0) std::fill_n(sums, columns.count, 0);
  for (Index i = 0; i < columns.count; ++i) {
    const std::int16_t* const own = &totals[i * terms];
    sums[i] += own[0] + own[1] + own[2] + own[3];
  }

  if (gemm.kernel().find_safe == nullptr) return;
  auto* const safe = reinterpret_cast<SafeSteps*>(bytes + trailer.safe_steps(part.group));
  safe[layout.safe_steps_before(part.panel) + part.steps.first / SafeSteps::count] =
      gemm.kernel().find_safe(start, part.steps.count, stride);
}

auto find_packer(DType dtype, WeightFormat::Layout layout) {
  using Half = std::uint16_t;
  if (layout == WeightFormat::Layout::panels) return pack_steps<Half, Half, same_bits, 1>;
  if (dtype == DType::i8) return pack_steps<std::int8_t, std::int8_t, same_byte, 4>;
  if (dtype == DType::u8) return pack_steps<std::uint8_t, std::int8_t, signed_byte, 4>;
  if (dtype == DType::bf16) return pack_steps<Half, Half, same_bits, 2>;
  if (dtype == DType::f16) return pack_steps<Float16, Half, rounded_to_bf16<Float16>, 2>;
  return pack_steps<float, Half, rounded_to_bf16<float>, 2>;
}

// From codes in order, lowest first, to a word whose byte j holds the codes j, j + 4, j + 8...
template <int Bits>
std::uint32_t interleave_codes(std::uint32_t codes) {
  std::uint32_t word = 0;
  for (int k = 0; k < 32 / Bits; ++k)
    word |= (codes >> k * Bits & ((1U << Bits) - 1)) << (k % 4 * 8 + k / 4 * Bits);
  return word;
}

// simd/block_gemm.cpp describes a step.
template <int Bits>
void pack_block(const PackBlocksProblem& problem, const Panels& layout, Index panel, Index block,
                void* const* operands) {
  const auto given = [&](Slot slot) { return static_cast<const std::uint8_t*>(operands[slot]); };
  const Index words = problem.format.blocks.length * Bits / 32, width = layout.width;
  const auto scale_bytes = static_cast<Index>(size_of(problem.format.storage));
  auto* const scales = static_cast<std::uint8_t*>(operands[PackBlocksProblem::packed]) +
                       layout.offset(panel, block) * layout.unit;
  auto* const codes = scales + width * (layout.unit - 4 * words);
  const Range columns = layout.columns(panel);
  if (columns.count < width) std::fill_n(scales, width * layout.unit, 0);
  for (Index i = 0; i < columns.count; ++i) {
    const Index place = (columns.first + i) * layout.k + block;
    std::copy_n(given(PackBlocksProblem::scales) + place * scale_bytes, scale_bytes,
                scales + i * scale_bytes);
    if (problem.format.blocks.zero_points)
      scales[width * scale_bytes + i] = given(PackBlocksProblem::zero_points)[place];
    for (Index number = 0; number < words; ++number) {
      std::uint32_t word = 0;
      std::memcpy(&word, given(PackBlocksProblem::codes) + 4 * (place * words + number), 4);
      word = interleave_codes<Bits>(word);
      std::memcpy(codes + 4 * (number * width + i), &word, 4);
    }
  }
}

Panels block_layout(const PackBlocksProblem& problem) {
  return Gemm(problem.format).layout(divide_up(problem.k, problem.format.blocks.length), problem.n);
}

}  // namespace

QuadTrailer::QuadTrailer(const Gemm& gemm, const WeightMatrices& weights) {
  const Panels layout = weights.layout(gemm);
  column_sums = weights.groups * layout.bytes();
  first_safe = round_up(column_sums + weights.groups * weights.n * Index{sizeof(std::int32_t)},
                        alignof(SafeSteps));
  const Index count = gemm.kernel().find_safe ? layout.safe_steps_before(layout.count()) : 0;
  group_bytes = count * Index{sizeof(SafeSteps)};
}

KernelPointer make_narrow_packer(const WeightMatrices& weights, const WeightFormat& format,
                                 Range columns, std::size_t workers) {
  // What a block reads stays in the first-level cache, and a phase's blocks fit in a tile.
  constexpr Index block_steps = SafeSteps::count, phase_steps = 4 * block_steps, weight_cost = 8;
  const Gemm gemm(format);
  const Panels layout = weights.layout(gemm);
  const Index first_panel = divide_up(columns.first, layout.width);
  const Index panels = divide_up(columns.end(), layout.width) - first_panel;
  const Index count = weights.groups * panels;
  const Index cost =
      std::min(layout.k, phase_steps) * gemm.step().terms * layout.width * weight_cost;
  const auto pack = find_packer(weights.dtype, format.layout);
  const bool has_trailer = format.layout == WeightFormat::Layout::quads;
  const QuadTrailer trailer(gemm, weights);
  return make_deep_loop(
      "pack weights", count, count_tiles(count, cost, tile_bytes, workers), layout.k, phase_steps,
      [=](Range items, Range depth, void* const* operands) {
        for (Index item = items.first; item < items.end(); ++item) {
          for (Index first = depth.first; first < depth.end(); first += block_steps) {
            const Range steps{first, std::min(block_steps, depth.end() - first)};
            const PanelPart part{item / panels, first_panel + item % panels, steps};
            pack(weights, layout, part, operands);
            if (has_trailer) fill_trailer(gemm, trailer, layout, part, operands[PackSlots::packed]);
          }
        }
      });
}

std::size_t packed_bytes(const PackBlocksProblem& problem) { return block_layout(problem).bytes(); }

KernelPointer make_kernel(const PackBlocksProblem& problem, std::size_t workers) {
  const Panels layout = block_layout(problem);
  const int bits = problem.format.blocks.bits;
  const auto pack = bits == 2 ? pack_block<2> : bits == 4 ? pack_block<4> : pack_block<8>;
  const Index count = layout.count() * layout.k;
  return make_loop("pack blocks", count,
                   count_tiles(count, 16 * layout.width * layout.unit, tile_bytes, workers),
                   [=](Range items, void* const* operands) {
                     for (Index item = items.first; item < items.end(); ++item)
                       pack(problem, layout, item / layout.k, item % layout.k, operands);
                   });
}

Prologue make_input_prologue(const WeightFormat& format, const LoopNest& rows, Index length,
                             std::size_t workers) {
  constexpr Index piece = 4096;  // Whole steps of every format.
  const Gemm gemm(format);
  const Gemm::Step step = gemm.step();
  const Index row_bytes = divide_up(length, step.terms) * step.a_bytes;
  const Index pieces = divide_up(length, piece), count = product(rows.shape) * pieces;
  const auto run = [=, prepare = gemm.kernel().prepare](Range items, void* const* operands) {
    for (Index item = items.first; item < items.end(); ++item) {
      const Index row = quotient(item, pieces);
      const Range part = fixed_part(length, piece, item - row * pieces);
      prepare(static_cast<const float*>(operands[PackSlots::weights]) +
                  offset_of(row, rows.shape, rows.strides[0]) + part.first,
              part.count, format,
              static_cast<char*>(operands[PackSlots::packed]) + row * row_bytes +
                  part.first / step.terms * step.a_bytes);
    }
  };
  const Index tiles = count_tiles(count, 6 * std::min(length, piece), tile_bytes, workers);
  return {make_loop("prepare input", count, tiles, run), GemmSlots::input,
          static_cast<std::size_t>(product(rows.shape) * row_bytes)};
}

bool gains_from_bf16(Index k, Index n) {
  return extensions().fast_bf16 && gemm_routines().pairs.prepare != nullptr && k >= 32 && n >= 32;
}

}  // namespace headrace::kernels::cpu
