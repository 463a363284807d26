#include "executor/gpu/plan_loader.hpp"

#include <algorithm>
#include <mutex>
#include <set>
#include <utility>

#include "base/log.hpp"
#include "executor/gpu/cpu_fallback.hpp"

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

// An urgent caller chooses kernels while another caller tunes. The one that tunes gives up once the
// urgent one has loaded the plan.
void PlanLoader::load(int priority, const std::function<bool()>& stops) {
  struct GivenUp : std::exception {};
  const auto is_needless = [&] { return is_loaded_ || (stops && stops()); };
  if (is_loaded_) return;
  std::unique_lock turn(tuning_mutex_, std::defer_lock);
  if (priority >= 0) turn.lock();
  if (is_needless()) return;
  try {
    install(choose_kernels(priority, [&] {
      if (is_needless()) throw GivenUp();
    }));
  } catch (const GivenUp&) {
    log_message(LogLevel::debug, "the choice of a plan's kernels was given up");
  }
}

// Builds what the launches need, all at once, and then gives the kernel for each. A launch that the
// CPU has to run gets none.
std::vector<gpu::Tuner::Choice> PlanLoader::choose_kernels(
    int priority, const std::function<void()>& checkpoint) const {
  GpuResources& device = *resources_;
  const bool measures = options_.tune && gpu::environment_allows_tuning();
  std::vector<const gpu::Source*> sources;
  std::set<std::string_view> tuning_keys;
  for (const compiler::Launch& launch : plan_.launches) {
    if (launch.kernel.runs_on_host()) continue;
    const gpu::EmittedKernel& kernel = *launch.kernel.gpu().emitted;
    if (!may_use_candidates(launch)) {
      for (const gpu::Step& step : kernel.steps) sources.push_back(step.source);
    } else if (kernel.tuning.key.empty() || tuning_keys.insert(kernel.tuning.key).second) {
      device.tuner().list_sources({kernel, {}, measures, priority}, sources);
    } else {
      continue;
    }
    if (options_.shapes_vary && priority >= 0) device.tuner().list_siblings(kernel, sources);
  }
  device.kernels().build_ahead(std::move(sources), checkpoint);

  std::vector<gpu::Tuner::Choice> choices;
  for (const compiler::Launch& launch : plan_.launches) {
    if (launch.kernel.runs_on_host()) {
      choices.emplace_back();
    } else if (may_use_candidates(launch)) {
      choices.push_back(device.tuner().choose(
          {*launch.kernel.gpu().emitted, extents_of(launch), measures, priority, checkpoint}));
    } else {
      choices.push_back({gpu::LoadedKernel::load(*launch.kernel.gpu().emitted, device.kernels())});
    }
  }
  return choices;
}

void PlanLoader::install(std::vector<kernels::gpu::Tuner::Choice> choices) {
  std::unique_lock lock(install_mutex_);
  if (is_loaded_) return;
  const LoadedPlan& loaded = loaded_.emplace(plan_, std::move(choices), *resources_);
  is_loaded_ = true;
  lock.unlock();
  report_fallbacks(loaded, resources_->device());
}

}  // namespace headrace::detail
