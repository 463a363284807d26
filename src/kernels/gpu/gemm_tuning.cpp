#include "kernels/gpu/gemm_tuning.hpp"

#include <algorithm>

#include "kernels/gpu/epilogue.hpp"
#include "kernels/gpu/mirror.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index most_splits = 32;
// A split that is shallower than this costs more to store and add up than it saves.
constexpr Index least_split_depth = 64;
// A thread would keep the places of more single elements than it has registers for.
constexpr Index most_single_loads = 24;

struct Entry {
  Tile tile;
  Index splits = 1;
  double cost = 0;
};

// Whether the tile also suits the number of rows is left to `list_entries`.
bool suits_columns(const Gemm& gemm, const Tile& tile) {
  return (2 * gemm.sizes.n > tile.columns || tile.columns <= 32) &&
         count_single_loads(gemm, tile) <= most_single_loads;
}

// Only for an order to try them in, and for a choice without tuning. It counts the elements that
// the busiest multiprocessor moves and multiplies, the wait for each slice, and a second launch.
double guess_cost(const Gemm& gemm, const GemmSizes& sizes, const Tile& tile, Index splits,
                  double products_per_load) {
  constexpr double wait_for_slice = 4096, second_launch = 32768;
  const Index groups = splits * count_groups(sizes, tile), units = gemm.target.compute_units;
  const double slice =
      1.0 * tile.depth * (tile.rows + tile.columns + tile.rows * tile.columns / products_per_load);
  const Index slices = divide_up(divide_up(sizes.k, splits), tile.depth);
  const double busy = slice * static_cast<double>(divide_up(groups, units));
  const double alone = slice * group_size / static_cast<double>(tile.threads);
  const double waiting =
      (alone + wait_for_slice) * static_cast<double>(divide_up(groups, units * tile.resident));
  const double parts = 2.0 * splits * sizes.batch * sizes.m * sizes.n / static_cast<double>(units);
  return static_cast<double>(slices) * std::max(busy, waiting) +
         (splits > 1 ? second_launch + parts : 0);
}

// Each tile whole, and split so as to give each multiprocessor about one, two or four groups.
std::vector<Entry> list_entries(const Gemm& gemm, const GemmSizes& sizes,
                                const GemmFamily& family) {
  std::vector<Entry> entries;
  for (const Tile& tile : family.tiles) {
    if (2 * sizes.m <= tile.rows && &tile != &family.tiles.back()) continue;
    const Index deepest = sizes.k / std::max(tile.depth, least_split_depth);
    Index last = 0;
    for (const Index filling : {0, 1, 2, 4}) {
      const Index wanted = filling * gemm.target.compute_units / count_groups(sizes, tile);
      Index splits = std::max<Index>(std::min({wanted, deepest, most_splits}), 1);
      splits = divide_up(sizes.k, round_up(divide_up(sizes.k, splits), tile.depth));
      if (std::exchange(last, splits) == splits) continue;
      entries.push_back(
          {tile, splits, guess_cost(gemm, sizes, tile, splits, family.plain ? 8 : 128)});
    }
  }
  std::ranges::stable_sort(entries, {}, &Entry::cost);
  return entries;
}

Method tiled_method(const Gemm& gemm, const GemmFamily& family, const Tile& tile, Index splits) {
  Method method{{family.emit(gemm, tile, splits)}};
  if (splits > 1) method.steps.push_back(epilogue_step(gemm, {{{Operand::workspace}}, splits}));
  return method;
}

void offer_family(EmittedKernel& kernel, const std::shared_ptr<const Gemm>& gemm,
                  const GemmSizes& usual) {
  const bool on_tensor_cores = gemm->target.tensor_cores && gemm->rounded;
  const auto family =
      std::make_shared<GemmFamily>(on_tensor_cores ? tensor_core_family(*gemm) : scalar_family());
  std::erase_if(family->tiles, [&](const Tile& tile) { return !suits_columns(*gemm, tile); });
  const GemmSizes& sizes = gemm->sizes;
  for (const Entry& entry : list_entries(*gemm, usual, *family)) {
    const Tile& tile = entry.tile;
    std::string name = fmt::format("{} {} {}x{}x{}", family->name, gemm->name, tile.rows,
                                   tile.columns, tile.depth);
    if (tile.threads != group_size) name += fmt::format(" by {} threads", tile.threads);
    if (entry.splits > 1) {
      name += fmt::format(" in {} splits", entry.splits);
      kernel.workspace_bytes = std::max<std::size_t>(
          kernel.workspace_bytes, sizeof(float) * entry.splits * sizes.batch * sizes.m * sizes.n);
    }
    kernel.tuning.candidates.push_back(
        {std::move(name), [=] { return tiled_method(*gemm, *family, entry.tile, entry.splits); },
         family->plain});
  }
  for (const Tile& tile : family->tiles)
    kernel.tuning.siblings.emplace_back([=] { return tiled_method(*gemm, *family, tile, 2); });
}

MirrorOffer mirror_offer(const Gemm& gemm) {
  if (!gemm.target.tensor_cores || gemm.dtype != DType::f32) return {};
  const GemmSizes& sizes = gemm.sizes;
  const bool reads = is_half(gemm.weights) && gemm.a_suits_mirror && gemm.b.along_k &&
                     gemm.b.in_runs && (gemm.rounded || gemm.target.precision != Precision::full) &&
                     has_candidates(sizes.k, sizes.n) &&
                     power_of_two(sizes.m) >= least_mirrored_rows;
  return {reads ? 1 : 0, gemm.weights, sizeof(float) * gemm.a_elements, GemmSlots::output};
}

}  // namespace

KernelPointer make_gemm(Gemm gemm, std::string_view layout,
                        const std::optional<LibraryForm>& library) {
  auto kernel = std::make_unique<EmittedKernel>(portable_gemm(gemm));
  kernel->mirrors = mirror_offer(gemm);
  const GemmSizes sizes = gemm.sizes;
  if (gemm.dtype != DType::f32 || !has_candidates(sizes.k, sizes.n)) return kernel;
  gemm.rounded = gemm.rounded || gemm.target.precision != Precision::full;

  GemmSizes usual = sizes;
  usual.batch = power_of_two(sizes.batch);
  usual.m = power_of_two(sizes.m);
  TuningSpace& tuning = kernel->tuning;
  tuning.key =
      fmt::format("{} {}x{}x{}x{} {} rounded {} a {} {} b {} {} {} {}", gemm.name, usual.batch,
                  usual.m, usual.k, usual.n, to_string(gemm.weights), gemm.rounded, gemm.a.along_k,
                  gemm.a.in_runs, gemm.b.along_k, gemm.b.in_runs, layout, describe(gemm.epilogue));
  tuning.key += describe(gemm.mirrors);
  tuning.mirrors = gemm.mirrors;
  tuning.slots = gemm_trial_slots;
  tuning.weights_type = gemm.weights;
  tuning.terms = sizes.k;
  tuning.epilogue = gemm.epilogue;
  tuning.columns = sizes.n;
  const auto shared = std::make_shared<const Gemm>(std::move(gemm));
  if (shared->target.processor) offer_vectors(*kernel, shared);
  if (tuning.candidates.empty()) offer_family(*kernel, shared, usual);
  if (library) offer_library(*kernel, shared, *library);
  if (!shared->target.processor && !is_half(shared->mirrors.inputs)) offer_rows(*kernel, shared);
  return kernel;
}

}  // namespace headrace::kernels::gpu
