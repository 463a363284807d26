#include "executor/gpu/choose_kernels.hpp"

#include <algorithm>
#include <set>

namespace headrace::detail {
namespace {

namespace gpu = kernels::gpu;

// Every input, output and block starts aligned, but a view into one need not.
bool may_use_candidates(const compiler::Launch& launch) {
  return std::ranges::all_of(launch.operands,
                             [](const compiler::Place& place) { return place.offset % 16 == 0; });
}

std::vector<gpu::OperandExtent> extents_of(const compiler::Launch& launch) {
  std::vector<gpu::OperandExtent> extents;
  for (const compiler::Place& place : launch.operands) {
    if (place.role == kernels::Role::workspace) continue;
    const std::size_t before = place.offset - place.block_offset;
    extents.push_back({before, place.block_bytes - before});
  }
  return extents;
}

}  // namespace

std::vector<gpu::Tuner::Choice> choose_kernels(std::span<const compiler::Launch> launches,
                                               GpuResources& device, const ChoiceOptions& options) {
  const bool measures = options.tune && gpu::environment_allows_tuning();
  std::vector<const gpu::Source*> sources;
  std::set<std::string_view> tuning_keys;
  for (const compiler::Launch& launch : launches) {
    if (launch.kernel.runs_on_host()) continue;
    const gpu::EmittedKernel& kernel = *launch.kernel.gpu().emitted;
    if (!may_use_candidates(launch)) {
      for (const gpu::Step& step : kernel.steps) sources.push_back(step.source);
    } else if (kernel.tuning.key.empty() || tuning_keys.insert(kernel.tuning.key).second) {
      device.tuner().list_sources({kernel, {}, measures, options.priority}, sources);
    } else {
      continue;
    }
    if (options.shapes_vary && options.priority >= 0) device.tuner().list_siblings(kernel, sources);
  }
  device.kernels().build_ahead(std::move(sources), options.checkpoint);

  std::vector<gpu::Tuner::Choice> choices;
  for (const compiler::Launch& launch : launches) {
    if (launch.kernel.runs_on_host()) {
      choices.emplace_back();
    } else if (may_use_candidates(launch)) {
      choices.push_back(device.tuner().choose({*launch.kernel.gpu().emitted, extents_of(launch),
                                               measures, options.priority, options.checkpoint}));
    } else {
      choices.push_back({gpu::LoadedKernel::load(*launch.kernel.gpu().emitted, device.kernels())});
    }
  }
  return choices;
}

}  // namespace headrace::detail
