#include <cstring>

#include "base/fail.hpp"
#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/cursor.hpp"
#include "kernels/cpu/scalar_loops.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// The offset in the data that the indices at `position` select.
Index look_up(const GatherProblem& problem, const void* indices, Index position) {
  Index offset = 0;
  for (const GatherProblem::Axis& axis : problem.axes) {
    const Index index = problem.index_dtype == DType::i64
                            ? static_cast<const std::int64_t*>(indices)[position]
                            : static_cast<const std::int32_t*>(indices)[position];
    if (index < -axis.length || index >= axis.length) {
      reject("index {} is out of range for an axis of length {}", index, axis.length);
    }
    offset += (index < 0 ? index + axis.length : index) * axis.stride;
    position += problem.component_stride;
  }
  return offset;
}

// Works on pieces of the innermost axis, which are plain copies if the index stays the same.
class GatherKernel final : public TiledKernel {
 public:
  GatherKernel(const GatherProblem& problem, std::size_t workers)
      : problem_(problem),
        nest_{problem.shape, {problem.data_strides, problem.index_strides}},
        bytes_(static_cast<Index>(size_of(problem.dtype))) {
    nest_.merge_axes();
    nest_.pad_to(1);
    length_ = nest_.shape.back();
    data_step_ = nest_.strides[0].back();
    index_step_ = nest_.strides[1].back();
    nest_.shape.back() = divide_up(length_, piece_length);
    for (Extents& strides : nest_.strides) strides.back() *= piece_length;
    // A look-up may miss the cache, and then takes as long as streaming a line does.
    const Index element_cost = index_step_ == 0 ? 2 * bytes_ : cache_line_bytes;
    tiles_ = count_tiles(product(nest_.shape),
                         std::min(length_, piece_length) * element_cost + 2 * cache_line_bytes,
                         tile_bytes, workers);
  }

  std::string_view name() const override { return "gather"; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    const Range pieces = even_part(product(nest_.shape), tiles_, static_cast<Index>(tile));
    const std::size_t rank = nest_.shape.size();
    const auto* data = static_cast<const std::byte*>(operands[GatherProblem::data]);
    Cursor cursor(nest_, rank, pieces.first);
    const Index first =
        pieces.first / nest_.shape.back() * length_ + cursor.coordinate(rank - 1) * piece_length;
    std::byte* output = static_cast<std::byte*>(operands[GatherProblem::output]) + first * bytes_;
    for (Index done = 0; done < pieces.count; ++done, cursor.advance()) {
      const Index count = fixed_part(length_, piece_length, cursor.coordinate(rank - 1)).count;
      if (index_step_ == 0) {
        const Index offset = cursor.offset(0) +
                             look_up(problem_, operands[GatherProblem::indices], cursor.offset(1));
        copier_.copy(data + offset * bytes_, {0, data_step_}, output, {}, 1, count, bytes_);
      } else {
        for (Index i = 0; i < count; ++i) {
          const Index offset = cursor.offset(0) + i * data_step_ +
                               look_up(problem_, operands[GatherProblem::indices],
                                       cursor.offset(1) + i * index_step_);
          copy_element(data + offset * bytes_, output + i * bytes_);
        }
      }
      output += count * bytes_;
    }
  }

 private:
  static constexpr Index piece_length = 4096;

  // With a constant size the copy is one move and not a call.
  void copy_element(const std::byte* from, std::byte* to) const {
    if (bytes_ == 4) {
      std::memcpy(to, from, 4);
    } else if (bytes_ == 8) {
      std::memcpy(to, from, 8);
    } else {
      std::memcpy(to, from, bytes_);
    }
  }

  GatherProblem problem_;
  LoopNest nest_;  // Its last axis counts pieces.
  Index bytes_;
  BlockCopier copier_;
  Index length_ = 1, data_step_ = 0, index_step_ = 0, tiles_ = 1;
};

// Updates that cannot hit the same element run in parallel. Those that may run in index order, a
// range of them in each phase.
class ScatterKernel final : public TiledKernel {
 public:
  ScatterKernel(const ScatterProblem& problem, std::size_t workers)
      : places_(problem.places),
        nests_(places_),
        combine_(problem.combine ? find_scalar_loop(*problem.combine, places_.dtype) : nullptr),
        points_(product(nests_.apart.shape)),
        turns_(product(nests_.together.shape)),
        turns_per_phase_(std::min(turns_, updates_per_tile / std::min(points_, least_points))),
        tiles_(count_tiles(points_, turns_per_phase_, updates_per_tile, workers)) {}

  std::string_view name() const override { return "scatter"; }
  std::size_t phase_count() const override { return divide_up(turns_, turns_per_phase_); }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    const Range points = even_part(points_, tiles_, static_cast<Index>(tile));
    const Range turns = fixed_part(turns_, turns_per_phase_, static_cast<Index>(phase));
    const auto bytes = static_cast<Index>(size_of(places_.dtype));
    const LoopNest& together = nests_.together;
    for (Index turn = turns.first; turn < turns.end(); ++turn) {
      const Index position = offset_of(turn, together.shape, together.strides[1]);
      const Index first = offset_of(turn, together.shape, together.strides[2]);
      Cursor cursor(nests_.apart, nests_.apart.shape.size(), points.first);
      for (Index done = 0; done < points.count; ++done, cursor.advance()) {
        const Index offset = cursor.offset(0) + look_up(places_, operands[ScatterProblem::indices],
                                                        position + cursor.offset(1));
        std::byte* const element =
            static_cast<std::byte*>(operands[ScatterProblem::data]) + offset * bytes;
        const std::byte* const update =
            static_cast<const std::byte*>(operands[ScatterProblem::values]) +
            (first + cursor.offset(2)) * bytes;
        if (combine_ == nullptr) {
          std::memcpy(element, update, bytes);
        } else {
          const std::array inputs = {LoopInput{element, 0}, LoopInput{update, 0}};
          combine_(inputs.data(), element, 1);
        }
      }
    }
  }

 private:
  static constexpr Index updates_per_tile = 8192;
  // A tile takes at least this many points where there are, so that tiles share few cache lines.
  static constexpr Index least_points = 64;

  GatherProblem places_;
  ScatterNests nests_;
  ElementLoop combine_;
  Index points_, turns_, turns_per_phase_, tiles_;
};

}  // namespace

KernelPointer make_kernel(const GatherProblem& problem, std::size_t workers) {
  return std::make_unique<GatherKernel>(problem, workers);
}

KernelPointer make_kernel(const ScatterProblem& problem, std::size_t workers) {
  return std::make_unique<ScatterKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
