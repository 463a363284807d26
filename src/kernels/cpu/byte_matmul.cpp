// GEMMs with an 8-bit matrix. It is packed into panels of [pair of rows, column, 2] signed
// bytes, padded with zeros to whole pairs and panels.

#include <array>

#include "kernels/cpu/gemm.hpp"
#include "kernels/cpu/gemm_blocks.hpp"

namespace headrace::kernels::cpu {
namespace {

constexpr Index widest_panel = max_panel_vectors * max_lanes;

// What packing takes from each element, to make it signed.
int packing_offset(const PackBytesProblem& matrix) { return matrix.dtype == DType::u8 ? 128 : 0; }

Index panel_bytes(const PackBytesProblem& matrix, Index width) {
  return round_up(matrix.k, 2) * width;
}

// `rows` starts at a pair.
void pack_byte_panel(const PackBytesProblem& matrix, const std::uint8_t* from, Range rows,
                     Index columns, Index width, std::uint8_t* to) {
  const int offset = packing_offset(matrix);
  std::fill_n(to + rows.first * width, round_up(rows.count, 2) * width, 0);
  from += rows.first * matrix.n;
  for (Index row = rows.first; row < rows.end(); ++row, from += matrix.n) {
    std::uint8_t* const pairs = to + row / 2 * 2 * width + row % 2;
    for (Index column = 0; column < columns; ++column)
      pairs[2 * column] = static_cast<std::uint8_t>(from[column] - offset);
  }
}

void multiply_byte_block(const ByteMatmulProblem& problem, const ByteGemmRoutines& routines,
                         const GemmBlocks::Part& block, Range depth, void* const* operands) {
  const Index k = problem.b.k, n = problem.b.n, width = routines.width;
  const auto* a = static_cast<const std::int16_t*>(operands[ByteMatmulProblem::input]) +
                  block.rows.first * k + depth.first;
  const auto* zero_points =
      static_cast<const std::int32_t*>(operands[ByteMatmulProblem::zero_points]);
  auto* output =
      static_cast<std::int32_t*>(operands[ByteMatmulProblem::output]) + block.rows.first * n;

  // The sums of the rows count only where a column's zero is not the packed form's.
  const int offset = packing_offset(problem.b);
  const bool shifted =
      std::any_of(zero_points + block.columns.first, zero_points + block.columns.end(),
                  [offset](std::int32_t zero) { return zero != offset; });
  auto* row_sums = scratch<std::int32_t>(Scratch::left, block.rows.count);
  for (Index row = 0; row < block.rows.count; ++row)
    row_sums[row] = shifted ? routines.sum(a + row * k, depth.count) : 0;

  const Index strips = divide_up(block.rows.count, strip_rows);
  std::array<std::int32_t, widest_panel> shifts{};
  auto* ragged = scratch<std::int32_t>(Scratch::result, strip_rows * width);
  for (Index first = block.columns.first; first < block.columns.end(); first += width) {
    const Index columns = std::min(width, n - first);
    for (Index i = 0; i < columns; ++i) shifts[i] = offset - zero_points[first + i];
    const auto* panel = static_cast<const std::int8_t*>(operands[ByteMatmulProblem::weights]) +
                        first / width * panel_bytes(problem.b, width) + depth.first * width;
    for (Index strip = 0; strip < strips; ++strip) {
      const Range rows = even_part(block.rows.count, strips, strip);
      std::int32_t* const corner = output + rows.first * n + first;
      const bool whole = columns == width && depth.first == 0;
      routines.multiply[rows.count - 1]({.a = a + rows.first * k,
                                         .a_stride = k,
                                         .depth = depth.count,
                                         .b = panel,
                                         .row_sums = row_sums + rows.first,
                                         .shifts = shifts.data(),
                                         .output = whole ? corner : ragged,
                                         .output_stride = whole ? n : width});
      for (Index row = 0; !whole && row < rows.count; ++row) {
        std::int32_t* const sums = corner + row * n;
        for (Index i = 0; i < columns; ++i) {
          const std::int64_t before = depth.first == 0 ? 0 : sums[i];
          sums[i] = static_cast<std::int32_t>(before + ragged[row * width + i]);
        }
      }
    }
  }
}

}  // namespace

std::size_t packed_bytes(const PackBytesProblem& problem) {
  const Index width = byte_gemm_routines().width;
  return divide_up(problem.n, width) * panel_bytes(problem, width);
}

KernelPointer make_kernel(const PackBytesProblem& problem, std::size_t workers) {
  const Index width = byte_gemm_routines().width, bytes = panel_bytes(problem, width);
  constexpr Index block_rows = 512;
  const Index row_blocks = divide_up(problem.k, block_rows);
  const Index count = divide_up(problem.n, width) * row_blocks;
  const Index block_cost = 4 * width * std::min(problem.k, block_rows);
  return make_loop(
      "pack bytes", count, count_tiles(count, block_cost, tile_bytes, workers),
      [=](Range blocks, void* const* operands) {
        for (Index block = blocks.first; block < blocks.end(); ++block) {
          const Index panel = block / row_blocks;
          const Range columns = fixed_part(problem.n, width, panel);
          pack_byte_panel(
              problem,
              static_cast<const std::uint8_t*>(operands[PackSlots::weights]) + columns.first,
              fixed_part(problem.k, block_rows, block % row_blocks), columns.count, width,
              static_cast<std::uint8_t*>(operands[PackSlots::packed]) + panel * bytes);
        }
      });
}

KernelPointer make_kernel(const ByteMatmulProblem& problem, std::size_t workers) {
  const ByteGemmRoutines* routines = &byte_gemm_routines();
  const Index n = round_up(problem.b.n, routines->width);
  // Counted in multiply-adds of f32, which take as long as one of a pair.
  const Index limit = Gemm().tile_limit();
  const Index step = phase_depth(problem.b.k, routines->width, 2 * limit);
  const Index element_work = step / 2 + 16;
  const Index total = std::max<Index>(problem.m, 16) * n * element_work;
  const GemmBlocks blocks(1, problem.m, n, routines->width, element_work,
                          tile_work(total, limit, workers));
  const Index count = blocks.count(), tiles = count_tiles(count, total / count, limit, workers);
  return make_deep_loop("8-bit gemm", count, tiles, problem.b.k, step,
                        [=](Range numbers, Range depth, void* const* operands) {
                          for (Index number = numbers.first; number < numbers.end(); ++number) {
                            GemmBlocks::Part block = blocks[number];
                            block.columns.count =
                                std::min(block.columns.count, problem.b.n - block.columns.first);
                            multiply_byte_block(problem, *routines, block, depth, operands);
                          }
                        });
}

}  // namespace headrace::kernels::cpu
