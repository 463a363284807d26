#include "kernels/cpu/cursor.hpp"
#include "kernels/cpu/indexed.hpp"
#include "kernels/cpu/scalar_loops.hpp"

namespace headrace::kernels::cpu {
namespace {

IndexedOffsets offsets_at(const Cursor& cursor) {
  return {cursor.offset(0), cursor.offset(1), cursor.offset(2)};
}

class GatherKernel final : public TiledKernel {
 public:
  GatherKernel(const GatherProblem& problem, std::size_t workers)
      : nest_{problem.shape, {problem.data_strides, problem.index_strides, problem.shape}} {
    for (std::size_t axis = 0; axis < problem.shape.size(); ++axis)
      nest_.strides[2][axis] = product(std::span(problem.shape).subspan(axis + 1));
    nest_.merge_axes();
    end_with_run(nest_);
    line_axis_ = nest_.shape.size() - 2;
    if (line_axis_ > 0 && nest_.shape[line_axis_] < IndexedAxis::short_line &&
        nest_.shape[line_axis_ - 1] > nest_.shape[line_axis_]) {
      --line_axis_;
    }
    run_ = IndexedAxis::cut(nest_, nest_.shape.size() - 1, longest_run);
    line_ = IndexedAxis::cut(nest_, line_axis_, IndexedMover::line_limit(run_, problem.dtype));
    mover_ = IndexedMover(problem, line_, run_);
    tiles_ = count_tiles(product(nest_.shape), mover_.block_cost(), tile_bytes, workers);
  }

  std::string_view name() const override { return "gather"; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    const Range blocks = even_part(product(nest_.shape), tiles_, static_cast<Index>(tile));
    const std::size_t rank = nest_.shape.size();
    Cursor cursor(nest_, rank, blocks.first);
    for (Index done = 0; done < blocks.count; ++done, cursor.advance()) {
      mover_.gather({operands[GatherProblem::data], operands[GatherProblem::indices],
                     operands[GatherProblem::output], offsets_at(cursor),
                     line_.count(cursor.coordinate(line_axis_)),
                     run_.count(cursor.coordinate(rank - 1))});
    }
  }

 private:
  static constexpr Index longest_run = 4096;

  LoopNest nest_;  // It counts blocks.
  std::size_t line_axis_ = 0;
  IndexedAxis line_, run_;
  IndexedMover mover_;
  Index tiles_ = 1;
};

// Updates that cannot hit the same element run in parallel. Those that may run in index order, a
// range of them in each phase.
class ScatterKernel final : public TiledKernel {
 public:
  ScatterKernel(const ScatterProblem& problem, std::size_t workers)
      : nests_(problem.places),
        combine_(problem.combine ? find_scalar_loop(*problem.combine, problem.places.dtype)
                                 : nullptr) {
    LoopNest &apart = nests_.apart, &together = nests_.together;
    end_with_run(apart);
    together.pad_to(1);
    const std::size_t point_axis = apart.shape.size() - 2;
    // The line is the inner of the two axes, unless that is short and the other is longer.
    const Index points = apart.shape[point_axis], turns = together.shape.back();
    line_of_turns_ = std::min(points, turns) < IndexedAxis::short_line
                         ? turns > points
                         : together.strides[2].back() < apart.strides[2][point_axis];
    run_ = IndexedAxis::cut(apart, point_axis + 1, longest_run);
    const Index most = IndexedMover::line_limit(run_, problem.places.dtype);
    line_ = line_of_turns_ ? IndexedAxis::cut(together, together.shape.size() - 1, most)
                           : IndexedAxis::cut(apart, point_axis, most);
    mover_ = IndexedMover(problem.places, line_, run_);

    const Index cost = mover_.block_cost();
    turns_ = product(together.shape);
    turns_per_phase_ = std::clamp<Index>(tile_bytes / cost, 1, turns_);
    tiles_ = count_tiles(product(apart.shape), turns_per_phase_ * cost, tile_bytes, workers);
  }

  std::string_view name() const override { return "scatter"; }
  std::size_t phase_count() const override { return divide_up(turns_, turns_per_phase_); }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const LoopNest &apart = nests_.apart, &together = nests_.together;
    const Range points = even_part(product(apart.shape), tiles_, static_cast<Index>(tile));
    const Range turns = fixed_part(turns_, turns_per_phase_, static_cast<Index>(phase));
    const std::size_t rank = apart.shape.size();
    Cursor cursor(apart, rank, points.first);
    for (Index done = 0; done < points.count; ++done, cursor.advance()) {
      for (Index turn = turns.first; turn < turns.end(); ++turn) {
        IndexedOffsets offsets = offsets_at(cursor);
        for (const std::size_t operand : {1, 2})
          offsets[operand] += offset_of(turn, together.shape, together.strides[operand]);
        const Index piece =
            line_of_turns_ ? turn % together.shape.back() : cursor.coordinate(rank - 2);
        mover_.scatter({operands[ScatterProblem::data], operands[ScatterProblem::indices],
                        operands[ScatterProblem::values], offsets, line_.count(piece),
                        run_.count(cursor.coordinate(rank - 1))},
                       combine_);
      }
    }
  }

 private:
  // Workers share only the pieces of a row, so those are short.
  static constexpr Index longest_run = 512;

  ScatterNests nests_;  // They count blocks.
  ElementLoop combine_;
  bool line_of_turns_ = false;  // Whether the line runs along updates that may meet.
  IndexedAxis line_, run_;
  IndexedMover mover_;
  Index turns_ = 1, turns_per_phase_ = 1, tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const GatherProblem& problem, std::size_t workers) {
  return std::make_unique<GatherKernel>(problem, workers);
}

KernelPointer make_kernel(const ScatterProblem& problem, std::size_t workers) {
  return std::make_unique<ScatterKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
