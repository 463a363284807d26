#include "executor/gpu/captures.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "base/log.hpp"

namespace headrace::detail {
namespace {

// Each stream that runs the plan has an arena of its own, and now and then that moves. Each
// set of sequences that share a language model's step has its own caches.
constexpr std::size_t max_sites = 16;
// A capture costs as much as several runs, so a shape that comes once or twice gets none.
constexpr int runs_before_capture = 2;
// A replay saves most of the cost of each launch, but adds a copy for each input and output. A GPU
// copies about this much in the time that one launch takes the host.
constexpr std::size_t copied_bytes_per_launch = std::size_t{1} << 20;
constexpr std::size_t least_saved_calls = 3;

}  // namespace

// At best all the launches become one call. Each call of a library stays one, but which launches
// use a library is known only once the plan is loaded.
Captures::Captures(const compiler::Plan& plan, driver::Device& device, bool allowed)
    : plan_(plan), device_(device), in_place_(updated_inputs(plan)) {
  const auto is_on_gpu = [](const compiler::Launch& each) { return !each.kernel.runs_on_host(); };
  enabled_ = allowed && device.can_replay() && !plan.launches.empty() &&
             std::ranges::all_of(plan.launches, is_on_gpu) &&
             outweighs_copies(plan.launches.size() - 1);
}

bool Captures::outweighs_copies(std::size_t saved_calls) const {
  std::vector<std::size_t> copied = plan_.input_bytes;
  for (const std::size_t index : in_place_) copied[index] = 0;
  for (const ir::Type& type : plan_.outputs) copied.push_back(type.bytes());
  std::erase(copied, 0);
  const std::size_t bytes = std::reduce(copied.begin(), copied.end());
  return saved_calls >= least_saved_calls && saved_calls + 1 >= 2 * copied.size() &&
         bytes <= (saved_calls + 1) * copied_bytes_per_launch;
}

Captures::Site& Captures::visit(std::span<const driver::Region> regions) {
  const auto is_at = [](const Address& address, const driver::Region& region) {
    return address.offset == region.offset && address.memory.lock().get() == region.memory;
  };
  const auto found = std::ranges::find_if(
      sites_, [&](const Site& site) { return std::ranges::equal(site.addresses, regions, is_at); });
  if (found != sites_.end()) {
    sites_.splice(sites_.begin(), sites_, found);
    return sites_.front();
  }
  Site site;
  for (const driver::Region& region : regions)
    site.addresses.push_back({region.memory->weak_from_this(), region.offset});
  if (sites_.size() == max_sites) sites_.pop_back();
  return sites_.emplace_front(std::move(site));
}

Captures::Choice Captures::choose(std::span<const driver::Region> site) {
  if (!enabled_) return {};
  const std::lock_guard lock(mutex_);
  Site& known = visit(site);
  if (known.replay) return {.replay = known.replay};
  return {.capture = ++known.runs >= runs_before_capture};
}

std::shared_ptr<const driver::Replay> Captures::capture(const LoadedPlan& loaded,
                                                        const GpuMemory& memory) {
  try {
    std::shared_ptr<const driver::Replay> replay =
        device_.make_replay([&](driver::Launcher& launcher) { loaded.record(launcher, memory); });
    const std::size_t calls = loaded.call_count() + (loaded.can_fail() ? 1 : 0);
    if (replay->entries() <= max_entries_at_once && outweighs_copies(calls - replay->entries())) {
      std::vector site{memory.arena};
      for (const std::size_t index : in_place_) site.push_back(memory.inputs[index]);
      const std::lock_guard lock(mutex_);
      return visit(site).replay = std::move(replay);
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::device_lost) throw;
    log_message(LogLevel::warning,
                "a plan could not be made a CUDA graph, and is launched kernel by kernel: {}",
                error.what());
  }
  enabled_ = false;
  return nullptr;
}

}  // namespace headrace::detail
