#include <cstring>

#include "base/fail.hpp"
#include "kernels/cpu/cursor.hpp"
#include "kernels/cpu/gemm_blocks.hpp"
#include "kernels/cpu/gemm_tiling.hpp"
#include "kernels/cpu/packing.hpp"
#include "kernels/cpu/simd/plain_gemm.hpp"

namespace headrace::kernels::cpu {
namespace {

LoopNest rows_of(const MatmulProblem& problem) {
  LoopNest rows{problem.batch, {{problem.a_strides.begin(), problem.a_strides.end() - 1}}};
  rows.shape.push_back(problem.m);
  rows.merge_axes();
  return rows;
}

// One matrix serves the whole batch, so the rows of all batches form one tall A.
class PackedMatmul final : public TiledKernel {
 public:
  /// The strides of `rows` count 4 bytes. `k_stride` is 1 unless a step is one f32.
  PackedMatmul(const MatmulProblem& problem, LoopNest rows, Index k_stride, std::size_t workers)
      : gemm_(problem.format),
        epilogue_(problem.epilogue),
        n_(problem.n),
        k_stride_(k_stride),
        rows_(std::move(rows)),
        steps_(divide_up(problem.k, gemm_.step().terms)),
        tiling_(
            gemm_,
            {.rows = product(rows_.shape), .layout = gemm_.layout(steps_, n_), .own_steps = steps_},
            workers) {}

  std::string_view name() const override {
    return gemm_.name(rows_.shape.empty() ? Gemm::Use::row : Gemm::Use::matrix);
  }
  bool works_in_place() const override { return true; }
  std::size_t phase_count() const override { return tiling_.phase_count(); }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiling_.tile_count(); }

  void run_tile(std::size_t phase, std::size_t number, void* const* operands) const override {
    GemmTiling::Tile tile = tiling_.tile(phase, number);
    const float* a = static_cast<const float*>(operands[GemmSlots::input]) +
                     tile.depth.first * (gemm_.step().a_bytes / 4) * k_stride_;
    auto* rows = scratch<const void*>(Scratch::pointers, tile.rows.count);
    if (rows_.shape.size() == 1) {
      const Index stride = rows_.strides[0][0];
      for (Index i = 0; i < tile.rows.count; ++i) rows[i] = a + (tile.rows.first + i) * stride;
    } else {
      Cursor cursor(rows_, rows_.shape.size(), tile.rows.first);
      for (Index i = 0; i < tile.rows.count; ++i, cursor.advance()) rows[i] = a + cursor.offset(0);
    }
    if (k_stride_ != 1) gather_rows(rows, tile.rows.count, tile.depth.count);
    run_tile_gemm(gemm_, tile, rows, operands[GemmSlots::weights],
                  destination_of(epilogue_, n_, operands));
  }

 private:
  // Copies rows whose elements are apart, and points at the copies.
  void gather_rows(const void** rows, Index count, Index depth) const {
    auto* copies = scratch<float>(Scratch::left, count * depth);
    const Index stride = rows_.shape.empty() ? 0 : rows_.strides[0].back();
    for (Index first = 0, end = 0; first < count; first = end) {
      for (++end; end < count && rows[end] == static_cast<const float*>(rows[end - 1]) + stride;)
        ++end;
      gemm_.copier().copy(rows[first], {stride, k_stride_}, copies + first * depth, {depth, 1},
                          end - first, depth);
    }
    for (Index row = 0; row < count; ++row) rows[row] = copies + row * depth;
  }

  Gemm gemm_;
  Epilogue epilogue_;
  Index n_, k_stride_;
  LoopNest rows_;
  Index steps_;
  GemmTiling tiling_;
};

KernelPointer make_packed(const MatmulProblem& problem, std::size_t workers) {
  const Gemm gemm(problem.format);
  const Gemm::Step& step = gemm.step();
  const LoopNest rows = rows_of(problem);
  if (step.a_bytes == 4 * step.terms && problem.k % step.terms == 0)
    return std::make_unique<PackedMatmul>(problem, rows, problem.a_strides.back(), workers);
  LoopNest prepared{{product(rows.shape)}, {{divide_up(problem.k, step.terms) * step.a_bytes / 4}}};
  prepared.merge_axes();
  return after_prologue(make_input_prologue(problem.format, rows, problem.k, workers),
                        std::make_unique<PackedMatmul>(problem, std::move(prepared), 1, workers));
}

WeightMatrices matrices_of(const PackMatrixProblem& problem) {
  return {.dtype = problem.dtype,
          .n = problem.n,
          .channels = problem.k,
          .column_stride = problem.column_stride,
          .channel_stride = problem.row_stride};
}

Steps matrix_steps(const Extents& strides) { return {strides[strides.size() - 2], strides.back()}; }

KernelPointer make_strided(const MatmulProblem& problem, std::size_t workers) {
  const Gemm gemm;
  const Index width = gemm.layout(problem.k, problem.n).width;
  const Index step = phase_depth(problem.k, width, gemm.tile_limit()), element_work = step + 32;
  const Index lanes = gemm.routines().lanes;
  // Against a thin matrix, time goes with the bytes of the other one and not with the arithmetic.
  const Index total = product(problem.batch) * std::max<Index>(problem.m, 16) *
                      std::max(problem.n, lanes) * element_work;
  const Index work = tile_work(total, gemm.tile_limit(), workers);
  const GemmBlocks blocks(product(problem.batch), problem.m, problem.n, width,
                          element_work * divide_up(lanes, problem.n), work);
  const Index count = blocks.count();
  const Index tiles = count_tiles(count, total / count, gemm.tile_limit(), workers);
  const auto multiply = [=](Range numbers, Range depth, void* const* operands) {
    const Destination destination =
        for_partial_sum(destination_of(problem.epilogue, problem.n, operands), depth.first == 0,
                        depth.end() == problem.k);
    for (Index number = numbers.first; number < numbers.end(); ++number) {
      const auto [batch, rows, columns] = blocks[number];
      const MatrixView a{static_cast<const float*>(operands[GemmSlots::input]) +
                             offset_of(batch, problem.batch, problem.a_strides),
                         matrix_steps(problem.a_strides)};
      const MatrixView b{static_cast<const float*>(operands[GemmSlots::weights]) +
                             offset_of(batch, problem.batch, problem.b_strides),
                         matrix_steps(problem.b_strides)};
      gemm.multiply(a.at(rows.first, depth.first), b.at(depth.first, columns.first), rows.count,
                    depth.count, columns.count,
                    destination.at(batch * problem.m + rows.first, columns.first));
    }
  };
  return make_deep_loop("strided gemm", count, tiles, problem.k, step, multiply);
}

// The operands of one block of an f64 or integer product. The first range of the depth clears it.
PlainGemm start_plain_block(const MatmulProblem& problem, const GemmBlocks::Part& block,
                            Range depth, void* const* operands) {
  const auto bytes = static_cast<Index>(size_of(problem.dtype));
  const auto at = [&](Slot slot, const Extents& strides, Index row, Index column) {
    const Steps steps = matrix_steps(strides);
    const Index offset = offset_of(block.batch, problem.batch, strides);
    return static_cast<const std::byte*>(operands[slot]) +
           (offset + row * steps.row + column * steps.column) * bytes;
  };
  std::byte* const sums =
      static_cast<std::byte*>(operands[GemmSlots::output]) +
      ((block.batch * problem.m + block.rows.first) * problem.n + block.columns.first) * bytes;
  for (Index row = 0; depth.first == 0 && row < block.rows.count; ++row)
    std::memset(sums + row * problem.n * bytes, 0, block.columns.count * bytes);
  return {.a = at(GemmSlots::input, problem.a_strides, block.rows.first, depth.first),
          .b = at(GemmSlots::weights, problem.b_strides, depth.first, block.columns.first),
          .a_steps = matrix_steps(problem.a_strides),
          .b_steps = matrix_steps(problem.b_strides),
          .sums = sums,
          .stride = problem.n,
          .rows = block.rows.count,
          .depth = depth.count,
          .columns = block.columns.count};
}

PlainGemmRoutines::Multiply choose_plain_routine(const MatmulProblem& problem,
                                                 const PlainGemmRoutines& routines) {
  constexpr Index thin = 3;
  const Steps a = matrix_steps(problem.a_strides), b = matrix_steps(problem.b_strides);
  if (a.column == 1 && b.row == 1 && std::min(problem.m, problem.n) <= thin)
    return routines.by_dots;
  return problem.m <= thin && b.column == 1 ? routines.by_rows : routines.by_tiles;
}

KernelPointer make_plain(const MatmulProblem& problem, std::size_t workers) {
  if (problem.dtype != DType::f64 && (!is_integer(problem.dtype) || size_of(problem.dtype) < 4)) {
    reject("matmul is not defined for {}", to_string(problem.dtype));
  }
  const PlainGemmRoutines routines = plain_gemm_routines(problem.dtype);
  const PlainGemmRoutines::Multiply multiply = choose_plain_routine(problem, routines);
  // Enough rows to repay packing B, and enough columns to repay fetching A. A row of B that meets
  // few rows is read in long runs instead.
  constexpr Index tall = 96;
  const Index width = multiply == routines.by_rows ? 512 : 64, limit = routines.tile_limit;
  const Index step = phase_depth(
      problem.k, std::clamp<Index>(problem.n, 16, width) * divide_up(std::min(tall, problem.m), 16),
      limit);
  // Against a thin matrix, time goes with the bytes of the other one.
  const Index element_work = (step + 32) * divide_up(16, problem.n);
  const Index total =
      product(problem.batch) * std::max<Index>(problem.m, 16) * problem.n * element_work;
  const GemmBlocks blocks(product(problem.batch), problem.m, problem.n, width, element_work,
                          tile_work(total, limit, workers));
  const Index count = blocks.count(), tiles = count_tiles(count, total / count, limit, workers);
  return make_deep_loop("plain gemm", count, tiles, problem.k, step,
                        [=](Range numbers, Range depth, void* const* operands) {
                          for (Index number = numbers.first; number < numbers.end(); ++number)
                            multiply(start_plain_block(problem, blocks[number], depth, operands));
                        });
}

}  // namespace

WeightFormat choose_format(const PackMatrixProblem& problem, bool allows_bf16) {
  using Layout = WeightFormat::Layout;
  if (allows_bf16 && problem.k % 2 == 0 && gains_from_bf16(problem.k, problem.n))
    return {DType::bf16, Layout::pairs};
  return {problem.dtype, Layout::panels};
}

std::size_t packed_bytes(const PackMatrixProblem& problem) {
  return matrices_of(problem).layout(Gemm(problem.format)).bytes();
}

KernelPointer make_kernel(const PackMatrixProblem& problem, std::size_t workers) {
  if (problem.format.storage != DType::f32) {
    const Range columns{problem.first_column, problem.end_column - problem.first_column};
    return make_narrow_packer(matrices_of(problem), problem.format, columns, workers);
  }
  constexpr Index block_rows = 64;  // A transposed block of a panel stays in the first-level cache.
  const Gemm gemm;
  const Panels layout = gemm.layout(problem.k, problem.n);
  const Index row_blocks = divide_up(problem.k, block_rows);
  const Index first_panel = divide_up(problem.first_column, layout.width);
  const Index count = (divide_up(problem.end_column, layout.width) - first_panel) * row_blocks;
  const Index block_bytes = 2 * block_rows * layout.width * Index{sizeof(float)};
  return make_loop(
      "pack matrix", count, count_tiles(count, block_bytes, tile_bytes, workers),
      [=](Range blocks, void* const* operands) {
        const MatrixView matrix{static_cast<const float*>(operands[PackSlots::weights]),
                                {problem.row_stride, problem.column_stride}};
        for (Index block = blocks.first; block < blocks.end(); ++block) {
          const Index panel = first_panel + block / row_blocks;
          const Range rows = fixed_part(problem.k, block_rows, block % row_blocks);
          const Range columns = layout.columns(panel);
          gemm.pack(
              matrix.at(rows.first, columns.first), rows.count, columns.count,
              static_cast<float*>(operands[PackSlots::packed]) + layout.offset(panel, rows.first));
        }
      });
}

KernelPointer make_kernel(const MatmulProblem& problem, std::size_t workers) {
  if (problem.dtype != DType::f32) return make_plain(problem, workers);
  using Layout = WeightFormat::Layout;
  const Layout layout = problem.format.layout;
  const bool strided = layout == Layout::plain || layout == Layout::outputs_first;
  return strided ? make_strided(problem, workers) : make_packed(problem, workers);
}

}  // namespace headrace::kernels::cpu
