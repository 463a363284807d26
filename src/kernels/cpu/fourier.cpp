// Fourier transforms of many short signals. A vector holds the same element of several signals, so
// every pass runs on whole vectors whatever its radix.

#include <bit>
#include <utility>
#include <vector>

#include "base/roots.hpp"
#include "kernels/cpu/copy.hpp"
#include "kernels/cpu/simd/butterflies.hpp"
#include "kernels/cpu/tiling.hpp"

namespace headrace::kernels::cpu {
namespace {

class FourierKernel final : public TiledKernel {
 public:
  FourierKernel(const FourierProblem& problem, std::size_t workers)
      : problem_(problem), groups_(divide_up(problem.signals, routines_.lanes)) {
    roots_.reserve(2 * problem.length);
    for (Index step = 0; step < problem.length; ++step) {
      for (const double part : root_of_unity(step, problem.length))
        roots_.push_back(static_cast<float>(part));
    }
    // With the odd factors first, the middle of a real signal's spectrum is exactly real.
    Index rest = problem.length;
    const auto take = [&](Index radix) {
      for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
    };
    for (Index radix = 3; radix <= FourierProblem::largest_factor; radix += 2) take(radix);
    take(4);
    take(2);
    const Index passes = 4 + std::bit_width(static_cast<std::uint64_t>(problem.length));
    tiles_ =
        count_tiles(problem.batch * groups_, 16 * passes * problem.length, tile_bytes, workers);
  }

  std::string_view name() const override { return "fft"; }
  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    const Range items = even_part(problem_.batch * groups_, tiles_, static_cast<Index>(tile));
    const Index size = 2 * problem_.length * routines_.lanes, width = 2 * problem_.kept;
    auto* const memory = scratch<float>(Scratch::block, 2 * size);
    for (Index item = items.first; item < items.end(); ++item) {
      const Index batch = item / groups_;
      const Range signals = fixed_part(problem_.signals, routines_.lanes, item % groups_);
      load(batch, signals, operands, memory);
      const float* const spectrum = transform(memory, memory + size);
      copier_.copy(spectrum, {1, routines_.lanes},
                   static_cast<float*>(operands[FourierProblem::output]) +
                       (batch * problem_.signals + signals.first) * width,
                   {width, 1}, signals.count, width);
    }
  }

 private:
  // The inverse transform is the conjugate of the transform of the conjugate.
  void load(Index batch, Range signals, void* const* operands, float* elements) const {
    const auto [batch_step, signal_step, sample_step, part_step] = problem_.strides;
    const Index lanes = routines_.lanes, samples = std::min(problem_.samples, problem_.length);
    if (problem_.parts == 1 || samples < problem_.length || signals.count < lanes)
      std::fill_n(elements, 2 * problem_.length * lanes, 0.0F);
    const float* const from = static_cast<const float*>(operands[FourierProblem::input]) +
                              batch * batch_step + signals.first * signal_step;
    if (problem_.parts == 2 && sample_step == 2 * part_step) {
      copier_.copy(from, {part_step, signal_step}, elements, {lanes, 1}, 2 * samples,
                   signals.count);
    } else {
      for (Index part = 0; part < problem_.parts; ++part) {
        copier_.copy(from + part * part_step, {sample_step, signal_step}, elements + part * lanes,
                     {2 * lanes, 1}, samples, signals.count);
      }
    }
    const auto* const window = static_cast<const float*>(operands[FourierProblem::window]);
    if (window != nullptr || problem_.inverse)
      routines_.weigh(elements, samples, window, 1, problem_.inverse);
  }

  // Gives the one of the two arrays that holds the result.
  const float* transform(float* elements, float* spare) const {
    Index done = 1;
    for (const Index radix : radices_) {
      routines_.run_pass({elements, spare, roots_.data(), problem_.length, radix, done});
      std::swap(elements, spare);
      done *= radix;
    }
    if (problem_.inverse)
      routines_.weigh(elements, problem_.kept, nullptr, 1 / static_cast<float>(done), true);
    return elements;
  }

  FourierProblem problem_;
  FourierRoutines routines_ = fourier_routines();
  BlockCopier copier_;
  std::vector<float> roots_;
  std::vector<Index> radices_;
  Index groups_, tiles_ = 1;
};

}  // namespace

KernelPointer make_kernel(const FourierProblem& problem, std::size_t workers) {
  return std::make_unique<FourierKernel>(problem, workers);
}

}  // namespace headrace::kernels::cpu
