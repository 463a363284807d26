// Takes a band of rows through several convolutions, so that the images between them stay in one
// core's cache. A band of a convolution is itself one, of a lower image with other padding. The
// rows that neighbouring bands both read are computed twice.

#include <utility>
#include <vector>

#include "kernels/cpu/convolution.hpp"
#include "kernels/cpu/kernel_run.hpp"

namespace headrace::kernels::cpu {
namespace {

using Stages = std::vector<ConvolutionProblem>;

// Each band has kernels of its own.
constexpr Index most_bands = 1024;
// Writing an f32 beyond the cache and reading it back takes as long as this many multiply-adds.
constexpr Index spill_cost = 12;

Index reach_of(const Window& window) { return (window.size[0] - 1) * window.dilation[0] + 1; }

// The input rows under these output rows, with those in the padding.
Range rows_under(const Window& window, Range output) {
  return {input_coordinate(window, 0, output.first, 0),
          (output.count - 1) * window.stride[0] + reach_of(window)};
}

Index output_row_bytes(const ConvolutionProblem& stage) {
  return stage.sizes.output[1] * stage.filter.output_channels * output_bytes(stage);
}

struct BandCost {
  Index work = 0;   // In multiply-adds.
  Index bytes = 0;  // Of the images between the stages.
};

BandCost cost_of_band(const Stages& stages, Index rows) {
  constexpr Index store_cost = 8;
  BandCost cost;
  for (auto stage = stages.rbegin(); stage != stages.rend(); ++stage) {
    const Index outputs = rows * stage->sizes.output[1] * stage->filter.output_channels;
    const Gemm::Step step = Gemm(stage->filter.format).step();
    cost.work += outputs * (terms_per_output(stage->filter) * step.work / step.terms + store_cost);
    if (stage != stages.rbegin()) cost.bytes += outputs * output_bytes(*stage);
    rows = std::min(stage->sizes.input[0], rows_under(stage->filter.window, {0, rows}).count);
  }
  return cost;
}

// The fewest bands of an image that fit the cache and a tile's time, and that workers can share.
Index count_bands(const Stages& stages, Index workers) {
  const ImageSizes& sizes = stages.back().sizes;
  const Index height = sizes.output[0], limit = Gemm().tile_limit();
  Index bands = 1;
  for (; bands < std::min(height, most_bands); ++bands) {
    const BandCost cost = cost_of_band(stages, divide_up(height, bands));
    const Index tiles = bands * sizes.batch;
    if (cost.bytes <= caches().level2 / 2 && cost.work <= limit &&
        (tiles % workers == 0 || tiles >= 8 * workers)) {
      break;
    }
  }
  return bands;
}

bool can_be_banded(const ConvolutionProblem& stage) {
  const Window& window = stage.filter.window;
  // A band must not lie wholly in the padding.
  return stage.filter.dtype != DType::f64 && terms_per_output(stage.filter) > 0 &&
         winograd_size(stage.filter.format) == 0 &&
         stage.filter.format.layout != WeightFormat::Layout::planes &&
         std::max(window.pad_begin[0], window.pad_end[0]) < reach_of(window);
}

class ConvolutionChain final : public TiledKernel {
 public:
  ConvolutionChain(const ConvolutionChainProblem& problem, Index workers)
      : stages_(problem.stages), bands_(count_bands(stages_, workers)) {
    for (Index band = 0; band < std::ssize(bands_); ++band)
      bands_[band] = make_band(even_part(stages_.back().sizes.output[0], std::ssize(bands_), band));
  }

  std::string_view name() const override { return "chained convolutions"; }
  std::size_t tile_count(std::size_t /*phase*/) const override {
    return stages_[0].sizes.batch * bands_.size();
  }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* operands) const override {
    const auto image = static_cast<Index>(tile / bands_.size());
    const Band& band = bands_[tile % bands_.size()];
    const ConvolutionProblem &first = stages_.front(), &last = stages_.back();
    void* input = static_cast<std::byte*>(operands[GemmSlots::input]) +
                  (image * first.sizes.input[0] + band.first_input_row) * first.sizes.input[1] *
                      first.filter.input_channels * input_bytes(first);
    const Index offset =
        (image * last.sizes.output[0] + band.first_output_row) * output_row_bytes(last);
    for (std::size_t index = 0; index < stages_.size(); ++index) {
      const Step& step = band.steps[index];
      std::array<void*, ConvolutionChainProblem::stage_slots + 1> own{};
      std::copy_n(operands + ConvolutionChainProblem::slot(index, GemmSlots::input), own.size() - 1,
                  own.begin());
      own[GemmSlots::input] = input;
      for (const Slot slot : {GemmSlots::residual, GemmSlots::output}) {
        if (own[slot] != nullptr) own[slot] = static_cast<std::byte*>(own[slot]) + offset;
      }
      if (index + 1 < stages_.size())
        own[GemmSlots::output] =
            scratch_bytes(index % 2 == 0 ? Scratch::block : Scratch::result, step.bytes);
      own[stages_[index].takes_bytes() ? IntegerSlots::workspace : GemmSlots::workspace] =
          scratch_bytes(Scratch::workspace, step.kernel->workspace_bytes());
      KernelRun run(*step.kernel, own.data());
      run_all_tiles(run);
      input = own[GemmSlots::output];
    }
  }

 private:
  struct Step {
    KernelPointer kernel;
    Index bytes = 0;  // Of its output.
  };
  struct Band {
    Index first_input_row = 0, first_output_row = 0;
    std::vector<Step> steps;
  };

  Band make_band(Range rows) const {
    Band band{.first_output_row = rows.first, .steps = std::vector<Step>(stages_.size())};
    for (std::size_t index = stages_.size(); index-- > 0;) {
      ConvolutionProblem part = stages_[index];
      const Range wanted = rows_under(part.filter.window, rows);
      const Index first = std::max<Index>(wanted.first, 0);
      const Index end = std::min(wanted.end(), part.sizes.input[0]);
      part.filter.window.pad_begin[0] = first - wanted.first;
      part.filter.window.pad_end[0] = wanted.end() - end;
      part.sizes = {1, {end - first, part.sizes.input[1]}, {rows.count, part.sizes.output[1]}};
      band.steps[index] = {make_kernel(part, 1), rows.count * output_row_bytes(part)};
      rows = {first, end - first};
    }
    band.first_input_row = rows.first;
    return band;
  }

  Stages stages_;
  std::vector<Band> bands_;
};

}  // namespace

bool gains_from_chaining(const ConvolutionChainProblem& problem, std::size_t workers) {
  const Stages& stages = problem.stages;
  if (!std::ranges::all_of(stages, can_be_banded)) return false;
  // Each band reads all the filters.
  std::size_t filter_bytes = 0;
  for (const ConvolutionProblem& stage : stages) filter_bytes += packed_bytes(stage.filter);
  if (std::cmp_greater(filter_bytes, caches().level2 / 4)) return false;

  const auto team = static_cast<Index>(workers);
  const Index batch = stages[0].sizes.batch, height = stages.back().sizes.output[0];
  const BandCost whole = cost_of_band(stages, height);
  if (whole.bytes * batch <= team * caches().level2) return false;

  const Index bands = count_bands(stages, team), rows = divide_up(height, bands);
  const BandCost band = cost_of_band(stages, rows);
  return bands * batch >= team && band.bytes <= caches().level2 &&
         band.work <= Gemm().tile_limit() &&
         band.work * height / rows < whole.work + whole.bytes / 4 * spill_cost;
}

KernelPointer make_kernel(const ConvolutionChainProblem& problem, std::size_t workers) {
  return std::make_unique<ConvolutionChain>(problem, static_cast<Index>(workers));
}

}  // namespace headrace::kernels::cpu
