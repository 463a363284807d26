// The kernels that lead into products of bytes, and that stand between them.

#include <cmath>

#include "kernels/cpu/simd/routines.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

class FitRange final : public TiledKernel {
 public:
  FitRange(Index count, std::size_t workers)
      : count_(count), tiles_(count_tiles(count, 2, tile_bytes, workers)) {}

  std::string_view name() const override { return "quantisation range"; }
  std::size_t phase_count() const override { return tiles_ > 1 ? 2 : 1; }
  std::size_t tile_count(std::size_t phase) const override { return phase == 0 ? tiles_ : 1; }
  std::size_t workspace_bytes() const override {
    return tiles_ > 1 ? tiles_ * sizeof(Extremes) : 0;
  }

  void run_tile(std::size_t phase, std::size_t tile, void* const* operands) const override {
    auto* const parts =
        static_cast<float*>(tiles_ > 1 ? operands[FitRangeProblem::workspace] : nullptr);
    const Range range = even_part(count_, tiles_, static_cast<Index>(tile));
    const auto* const values = static_cast<const float*>(operands[FitRangeProblem::input]);
    const Extremes found = phase == 0 ? routines_->extremes(values + range.first, range.count)
                                      : routines_->extremes(parts, 2 * tiles_);
    if (phase + 1 < phase_count()) {
      std::ranges::copy(found, parts + 2 * tile);
      return;
    }
    const auto [low, high] = found;
    auto* const output = static_cast<float*>(operands[FitRangeProblem::output]);
    const float scale = high == low ? 1 : (high - low) / 255, zero = std::nearbyint(-low / scale);
    output[0] = scale;
    output[1] = zero > 0 ? std::min(zero, 255.0F) : 0;
  }

 private:
  using Extremes = std::array<float, 2>;

  const ByteRoutines* routines_ = &byte_routines();
  Index count_, tiles_;
};

}  // namespace

KernelPointer make_kernel(const FitRangeProblem& problem, std::size_t workers) {
  return std::make_unique<FitRange>(problem.count, workers);
}

KernelPointer make_kernel(const LookupProblem& problem, std::size_t workers) {
  const Index lines = divide_up(problem.count, cache_line_bytes);
  return make_loop("table", lines, count_tiles(lines, 3 * cache_line_bytes, tile_bytes, workers),
                   [count = problem.count, look_up = byte_routines().look_up](
                       Range range, void* const* operands) {
                     const auto bytes = [&](Slot slot) {
                       return static_cast<std::uint8_t*>(operands[slot]);
                     };
                     const Index first = range.first * cache_line_bytes;
                     look_up(bytes(LookupProblem::table), bytes(LookupProblem::input) + first,
                             std::min(range.count * cache_line_bytes, count - first),
                             bytes(LookupProblem::output) + first);
                   });
}

}  // namespace headrace::kernels::cpu
