// Winograd's algorithm for 3x3 filters of stride 1. Patches of the image are transformed, each
// position of the transform is a GEMM over the channels, and the sums are transformed back.

#include <cmath>
#include <vector>

#include "kernels/cpu/convolution.hpp"
#include "kernels/cpu/gemm_tiling.hpp"
#include "kernels/cpu/prologue.hpp"
#include "kernels/cpu/winograd_repair.hpp"

namespace headrace::kernels::cpu {
namespace {

constexpr Index most_positions = WinogradFilters::most_positions;
// Transforming one value takes about as long as this many multiply-adds.
constexpr Index transform_cost = 64;

std::size_t winograd_filter_bytes(const FilterProblem& filter) {
  return WinogradFilters(filter).packed_bytes();
}

KernelPointer make_winograd_packer(const FilterProblem& filter, std::size_t workers) {
  return WinogradFilters(filter).make_packer(workers);
}

// Transformed patches or their sums, as [position, patch, channel].
struct Planes {
  Planes(float* start, Index patches, Index channels)
      : data(start),
        patch_stride(round_up(channels, max_lanes)),
        // An odd number of cache lines, so that the positions of a patch fall in different sets.
        position_stride(patches * patch_stride | max_lanes) {}

  float* at(Index position, Index patch) const {
    return data + position * position_stride + patch * patch_stride;
  }

  float* data;
  Index patch_stride, position_stride;
};

// What both schedules share: the patches of the whole batch, and their transforms.
class WinogradKernel : public TiledKernel {
 public:
  std::string_view name() const override { return "winograd convolution"; }

 protected:
  explicit WinogradKernel(const ConvolutionProblem& problem)
      : problem_(problem),
        form_(problem.filter),
        grid_{divide_up(problem.sizes.output[0], form_.size),
              divide_up(problem.sizes.output[1], form_.size)},
        patches_(problem.sizes.batch * product(grid_)),
        zeros_(form_.layout.k) {}

  Index plane_floats(Index patches) const {
    return form_.positions * (Planes(nullptr, patches, form_.layout.k).position_stride +
                              Planes(nullptr, patches, form_.layout.n).position_stride);
  }

  // The transformed inputs and the sums, in memory of `plane_floats(patches)`.
  std::array<Planes, 2> planes_in(float* memory, Index patches) const {
    const Planes inputs(memory, patches, form_.layout.k);
    return {inputs, Planes(inputs.at(form_.positions, 0), patches, form_.layout.n)};
  }

  std::array<const float*, most_positions> pixels_of(const float* image, const Pixel& patch) const {
    const auto [height, width] = problem_.sizes.input;
    const Index channels = form_.layout.k, side = form_.size + 2;
    const Index top = patch.y * form_.size - problem_.filter.window.pad_begin[0];
    const Index left = patch.x * form_.size - problem_.filter.window.pad_begin[1];
    std::array<const float*, most_positions> pixels;
    const float** pixel = pixels.data();
    for (Index y = top; y < top + side; ++y) {
      const Index line = (patch.image * height + y) * width;
      const Index usable = within(y, height) ? width : 0;
      for (Index x = left; x < left + side; ++x) {
        *pixel++ = within(x, usable) ? image + (line + x) * channels : zeros_.data();
      }
    }
    return pixels;
  }

  // In a patch of size 2 each output is made from its own window alone, so there only a NaN or an
  // infinity needs care. The four corner positions read all of a patch's pixels between them, and
  // any output channel sums over all the input's.
  bool may_be_inexact(const float* sums, Index position_stride) const {
    return form_.size != 2 ||
           !std::isfinite(sums[0] + sums[3 * position_stride] + sums[12 * position_stride] +
                          sums[15 * position_stride]);
  }

  // In both of these, `planes` holds the patches from number `base` on.
  void transform_inputs(const float* image, Range patches, const Planes& planes, Index base) const {
    Pixel patch(patches.first, grid_);
    for (Index i = patches.first; i < patches.end(); ++i, patch.advance(grid_)) {
      form_.routines.input(pixels_of(image, patch).data(), form_.layout.k, planes.at(0, i - base),
                           planes.position_stride);
      for (Index position = 0; form_.in_pairs() && position < form_.positions; ++position) {
        float* const row = planes.at(position, i - base);
        form_.gemm.kernel().prepare(row, form_.layout.k, {}, row);
      }
    }
  }

  // Returns the repair of the outputs that may be inexact, for the caller to run.
  WinogradRepair transform_outputs(const Planes& planes, Index base, Range patches,
                                   const ConvolutionOperands& operands) const {
    const auto [height, width] = problem_.sizes.output;
    WinogradRepair repair(form_);
    Pixel patch(patches.first, grid_);
    for (Index i = patches.first; i < patches.end(); ++i, patch.advance(grid_)) {
      const Range rows = fixed_part(height, form_.size, patch.y);
      const Range columns = fixed_part(width, form_.size, patch.x);
      const Index first_output = (patch.image * height + rows.first) * width + columns.first;
      const Destination corner = operands.destination.at(first_output, 0);
      form_.routines.output(planes.at(0, i - base), planes.position_stride, form_.layout.n,
                            rows.count, columns.count, width, corner);
      for (Index row = 0; row < rows.count; ++row) {
        form_.gemm.activate_late(corner.at(row * width, 0), columns.count, form_.layout.n);
      }
      if (may_be_inexact(planes.at(0, i - base), planes.position_stride)) {
        const auto pixels = pixels_of(operands.input, patch);
        repair.inspect({form_.size, std::span(pixels).first(form_.positions), rows.count,
                        columns.count, first_output, width});
      }
    }
    return repair;
  }

  static const void** point_at(const Planes& planes, Index position, Range patches, Index depth) {
    auto* rows = scratch<const void*>(Scratch::pointers, patches.count);
    for (Index i = 0; i < patches.count; ++i)
      rows[i] = planes.at(position, patches.first + i) + depth;
    return rows;
  }

  ConvolutionProblem problem_;
  WinogradFilters form_;
  std::array<Index, 2> grid_;  // Patches in an image, down and across.
  Index patches_;
  std::vector<float> zeros_;
};

// For small filters. A tile takes a few patches through all three steps, within its own cache.
class FusedWinograd final : public WinogradKernel {
 public:
  FusedWinograd(const ConvolutionProblem& problem, std::size_t workers) : WinogradKernel(problem) {
    const Index k = form_.layout.k, n = form_.layout.n;
    const Index strip_work = strip_rows * form_.positions * (k * n + transform_cost * (k + n));
    strips_ = divide_up(patches_, strip_rows);
    // With fewer than two strips, a tile would wait for the filters to come from the cache.
    tiles_ = std::min(count_tiles(strips_, strip_work, form_.gemm.tile_limit(), workers),
                      divide_up(strips_, 2));
  }

  std::size_t tile_count(std::size_t /*phase*/) const override { return tiles_; }

  void run_tile(std::size_t /*phase*/, std::size_t tile, void* const* pointers) const override {
    const ConvolutionOperands operands(problem_, pointers);
    const Range strips = even_part(strips_, tiles_, static_cast<Index>(tile));
    const Index first = patches_ * strips.first / strips_;
    const Range patches{first, patches_ * strips.end() / strips_ - first};
    const auto [inputs, sums] =
        planes_in(scratch<float>(Scratch::block, plane_floats(patches.count)), patches.count);

    transform_inputs(operands.input, patches, inputs, first);
    for (Index position = 0; position < form_.positions; ++position) {
      const float* filters = operands.filters + position * form_.layout.size();
      form_.gemm.multiply(
          {.a = point_at(inputs, position, {0, patches.count}, 0),
           .rows = patches.count,
           .depth = form_.layout.k,
           .b = filters,
           .layout = form_.layout,
           .panels = {0, form_.layout.count()},
           .destination = {sums.at(position, 0), sums.patch_stride},
           .band_strips = strips.count,
           .following = position + 1 < form_.positions ? filters + form_.layout.size() : nullptr});
    }
    WinogradRepair repair = transform_outputs(sums, first, patches, operands);
    while (!repair.done()) repair.advance(operands.filters, operands.destination);
  }

 private:
  Index strips_ = 1, tiles_ = 1;
};

// For large filters, which should stream from memory only once. Each step is a phase, and the steps
// repeat for one round of patches after another, which bounds the workspace.
class PhasedWinograd final : public WinogradKernel {
 public:
  PhasedWinograd(const ConvolutionProblem& problem, std::size_t workers)
      : WinogradKernel(problem),
        rounds_(count_rounds(workers)),
        fewest_(patches_ / rounds_),
        tilings_{tiling_for(fewest_, workers), tiling_for(divide_up(patches_, rounds_), workers)},
        steps_(tilings_[0].phase_count() + 2),
        input_tiles_(transform_tiles(form_.layout.k, workers)),
        output_tiles_(transform_tiles(form_.layout.n, workers)) {}

  std::size_t phase_count() const override { return rounds_ * steps_; }
  std::size_t tile_count(std::size_t phase) const override {
    const Index step = static_cast<Index>(phase) % steps_;
    if (step == 0) return input_tiles_;
    if (step == steps_ - 1) return output_tiles_;
    return tilings_[round_of(phase).count - fewest_].tile_count();
  }
  std::size_t workspace_bytes() const override { return plane_floats(fewest_ + 1) * sizeof(float); }

  // A repair reads all the filters.
  bool is_resumable(std::size_t phase) const override {
    return static_cast<Index>(phase) % steps_ == steps_ - 1;
  }

  void run_tile(std::size_t phase, std::size_t number, void* const* pointers) const override {
    const ConvolutionOperands operands(problem_, pointers);
    const Range round = round_of(phase);
    const auto [inputs, sums] =
        planes_in(static_cast<float*>(pointers[GemmSlots::workspace]), fewest_ + 1);
    const Index step = static_cast<Index>(phase) % steps_;
    if (step == 0) {
      transform_inputs(operands.input, share_of(round, input_tiles_, number), inputs, round.first);
    } else {
      GemmTiling::Tile tile = tilings_[round.count - fewest_].tile(step - 1, number);
      const Index position = tile.matrix * positions_together();
      const void** const rows = point_at(inputs, position, tile.rows, tile.depth.first);
      const Destination destination{sums.at(position, 0), sums.patch_stride};
      if (!form_.keeps_taps())
        return run_tile_gemm(form_.gemm, tile, rows, operands.filters, destination);
      tile.product.a = rows;
      tile.product.b = operands.filters;
      tile.product.destination =
          for_partial_sum(destination.at(tile.rows.first, 0), tile.first_phase, true);
      form_.multiply_row(tile.matrix, tile.product, inputs.position_stride, sums.position_stride);
    }
  }

  Resumable start_tile(std::size_t phase, std::size_t number,
                       void* const* pointers) const override {
    const ConvolutionOperands operands(problem_, pointers);
    const Range round = round_of(phase);
    const Planes sums =
        planes_in(static_cast<float*>(pointers[GemmSlots::workspace]), fewest_ + 1)[1];
    WinogradRepair repair =
        transform_outputs(sums, round.first, share_of(round, output_tiles_, number), operands);
    while (!repair.done()) {
      co_yield Resumable::turn;
      repair.advance(operands.filters, operands.destination);
    }
  }

 private:
  static Range share_of(Range round, Index tiles, std::size_t number) {
    const Range part = even_part(round.count, tiles, static_cast<Index>(number));
    return {round.first + part.first, part.count};
  }

  Index count_rounds(std::size_t workers) const {
    constexpr Index enough_patches = 96;  // To repay streaming the filters again.
    const Index fitting = static_cast<Index>(workers) * caches().level2 / 2 /
                          (plane_floats(1) * Index{sizeof(float)});
    return divide_up(patches_, std::max(enough_patches, fitting));
  }

  Index positions_together() const { return form_.keeps_taps() ? form_.size + 2 : 1; }

  GemmTiling tiling_for(Index patches, std::size_t workers) const {
    const Index steps = form_.layout.k / form_.gemm.step().terms;
    return {form_.gemm,
            {.matrices = form_.positions / positions_together(),
             .rows = patches,
             .layout = form_.gemm.layout(steps, form_.layout.n),
             .own_steps = steps,
             .repeats = positions_together()},
            workers};
  }

  Index transform_tiles(Index channels, std::size_t workers) const {
    return count_tiles(fewest_, form_.positions * channels * 2 * transform_cost,
                       form_.gemm.tile_limit(), workers);
  }

  Range round_of(std::size_t phase) const {
    return even_part(patches_, rounds_, static_cast<Index>(phase) / steps_);
  }

  Index rounds_, fewest_;  // A round has `fewest_` patches, or one more.
  std::array<GemmTiling, 2> tilings_;
  Index steps_, input_tiles_, output_tiles_;
};

KernelPointer make_winograd(const ConvolutionProblem& problem, std::size_t workers) {
  // Every fused tile reads all the filters, so they should stay near the core.
  constexpr std::size_t most_fused_bytes = std::size_t{768} * 1024;
  const WinogradFilters filters(problem.filter);
  const std::size_t bytes = filters.positions * filters.layout.bytes();
  if (bytes > most_fused_bytes || filters.in_pairs())
    return std::make_unique<PhasedWinograd>(problem, workers);
  if (!filters.keeps_taps()) return std::make_unique<FusedWinograd>(problem, workers);
  // Such a tile has too few patches to repay transforming the filters.
  ConvolutionProblem wide = problem;
  wide.filter.format.storage = DType::f32;
  return after_prologue({filters.make_transform(workers), GemmSlots::weights, bytes},
                        std::make_unique<FusedWinograd>(wide, workers));
}

}  // namespace

std::optional<WeightFormat::Layout> winograd_layout(const FilterProblem& filter,
                                                    Index expected_pixels) {
  constexpr std::array<Index, 2> ones{1, 1}, threes{3, 3};
  const Window& window = filter.window;
  if (filter.groups != 1 || window.size != threes || window.stride != ones ||
      window.dilation != ones) {
    return std::nullopt;
  }
  // With few channels the transforms cost more than the GEMMs save.
  const auto [fewest, most] = std::minmax(filter.input_channels, filter.output_channels);
  if (fewest < 16) return std::nullopt;
  if (most > 8192) return std::nullopt;  // One patch's transform would be too long for a tile.
  // Filters grow by 16/9 for size 2 and by 4 for size 4. That pays only if enough pixels use them,
  // and the rule keeps the large filters of a network's last, smallest images as they are.
  const Index pixels = expected_pixels > 0 ? expected_pixels : 512;
  if (pixels >= std::max<Index>(256, 4 * most)) return WeightFormat::Layout::winograd_4;
  if (pixels >= std::max<Index>(36, fewest / 8)) return WeightFormat::Layout::winograd_2;
  return std::nullopt;
}

const ConvolutionAlgorithm winograd_convolution{winograd_filter_bytes, make_winograd_packer,
                                                make_winograd};

}  // namespace headrace::kernels::cpu
