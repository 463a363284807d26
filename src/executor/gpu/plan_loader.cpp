#include "executor/gpu/plan_loader.hpp"

#include <mutex>
#include <utility>

#include "base/log.hpp"
#include "executor/gpu/choose_kernels.hpp"
#include "executor/gpu/cpu_fallback.hpp"

namespace headrace::detail {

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
    install(choose_kernels(plan_.launches, *resources_,
                           {options_.tune, options_.shapes_vary, priority, [&] {
                              if (is_needless()) throw GivenUp();
                            }}));
  } catch (const GivenUp&) {
    log_message(LogLevel::debug, "the choice of a plan's kernels was given up");
  }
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
