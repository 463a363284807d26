#include <cstring>

#include "base/fail.hpp"
#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/loop_nest.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

// Works on pieces of the innermost axis, which are plain copies if the index stays the same.
class GatherKernel final : public Kernel {
 public:
  GatherKernel(const GatherProblem& problem, std::size_t workers)
      : nest_{problem.shape, {problem.data_strides, problem.index_strides}},
        axes_(problem.axes),
        component_stride_(problem.component_stride),
        bytes_(static_cast<Index>(size_of(problem.dtype))),
        wide_indices_(problem.index_dtype == DType::i64) {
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
    const auto* data = static_cast<const std::byte*>(operands[0]);
    Cursor cursor(nest_, rank, pieces.first);
    const Index first =
        pieces.first / nest_.shape.back() * length_ + cursor.coordinate(rank - 1) * piece_length;
    std::byte* output = static_cast<std::byte*>(operands[2]) + first * bytes_;
    for (Index done = 0; done < pieces.count; ++done, cursor.advance()) {
      const Index count = fixed_part(length_, piece_length, cursor.coordinate(rank - 1)).count;
      if (index_step_ == 0) {
        const Index offset = cursor.offset(0) + look_up(operands[1], cursor.offset(1));
        copier_.copy(data + offset * bytes_, {0, data_step_}, output, {}, 1, count, bytes_);
      } else {
        for (Index i = 0; i < count; ++i) {
          const Index offset = cursor.offset(0) + i * data_step_ +
                               look_up(operands[1], cursor.offset(1) + i * index_step_);
          copy_element(data + offset * bytes_, output + i * bytes_);
        }
      }
      output += count * bytes_;
    }
  }

 private:
  static constexpr Index piece_length = 4096;

  // The offset in the data that the indices at `position` select.
  Index look_up(const void* indices, Index position) const {
    Index offset = 0;
    for (const GatherProblem::Axis& axis : axes_) {
      const Index index = wide_indices_ ? static_cast<const std::int64_t*>(indices)[position]
                                        : static_cast<const std::int32_t*>(indices)[position];
      if (index < -axis.length || index >= axis.length) {
        reject("index {} is out of range for an axis of length {}", index, axis.length);
      }
      offset += (index < 0 ? index + axis.length : index) * axis.stride;
      position += component_stride_;
    }
    return offset;
  }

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

  LoopNest nest_;  // Its last axis counts pieces.
  std::vector<GatherProblem::Axis> axes_;
  Index component_stride_, bytes_;
  bool wide_indices_;
  BlockCopier copier_;
  Index length_ = 1, data_step_ = 0, index_step_ = 0, tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const GatherProblem& problem, std::size_t workers) {
  return std::make_unique<GatherKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
