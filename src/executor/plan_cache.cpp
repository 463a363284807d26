#include "executor/plan_cache.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "executor/gpu/gpu_plan.hpp"

namespace headrace::detail {
namespace {

using compiler::PlanInput;

// Each plan of the graph has its own cache for a later stage, so such a cache keeps few plans.
constexpr std::size_t stage_capacity = 8;
// With more caches than this in a family, each keeps only enough for the two sides of a branch.
constexpr std::size_t caches_per_plan = 32, least_cache_limit = 8192, crowded_capacity = 2;

std::string plan_key(std::span<const PlanInput> inputs, const PlanTarget& target) {
  std::string key;
  const auto append = [&](const void* bytes, std::size_t size) {
    if (size != 0) key.append(static_cast<const char*>(bytes), size);
  };
  // A plan keeps its device, so no other can come to have the same address.
  const std::array where = {target.workers, reinterpret_cast<std::size_t>(target.gpu.get())};
  append(where.data(), sizeof where);
  for (const auto& [shape, elements] : inputs) {
    const std::size_t rank = shape->size();
    append(&rank, sizeof rank);
    append(shape->data(), rank * sizeof shape->front());
    if (elements) append(elements->data(), elements->size());
  }
  return key;
}

bool has_varying_shapes(const ir::Program& program) {
  return std::ranges::any_of(program.nodes, [](const ir::Node& node) {
    return node.is<ir::Input>() && !node.type.is_static();
  });
}

}  // namespace

std::size_t RunPlan::arena_bytes() const { return gpu ? gpu->layout.bytes() : first.arena_bytes; }

PlanCache::PlanCache(ir::Program program, const CompileOptions& options)
    : program_(std::move(program)),
      family_(new PlanCacheFamily{options}),
      capacity_(options.plan_cache_size),
      is_whole_graph_(true) {
  ++family_->caches;
}

PlanCache::PlanCache(compiler::Stage& stage, std::shared_ptr<PlanCacheFamily> family)
    : program_(std::move(stage.program)),
      family_(std::move(family)),
      capacity_(stage.loop ? family_->options.plan_cache_size : stage_capacity),
      is_whole_graph_(false) {
  ++family_->caches;
}

// The plans share the program's weights, so they go first.
PlanCache::~PlanCache() {
  plans_.clear();
  program_.clear();
  --family_->caches;
}

std::shared_ptr<const RunPlan> PlanCache::find(std::span<const PlanInput> inputs,
                                               const PlanTarget& target) {
  return find(plan_key(inputs, target));
}

std::shared_ptr<const RunPlan> PlanCache::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = plans_.find(key);
  if (found == plans_.end()) return nullptr;
  oldest_first_.splice(oldest_first_.end(), oldest_first_, found->second.age);
  return found->second.plan;
}

std::shared_ptr<const RunPlan> PlanCache::plan(std::span<const PlanInput> inputs,
                                               const PlanTarget& target) {
  Key key = plan_key(inputs, target);
  if (std::shared_ptr<const RunPlan> found = find(key)) return found;
  std::shared_ptr<const RunPlan> plan = make_plan(inputs, target);
  decltype(oldest_first_) newest(1);  // Made first, so that a failure cannot leave half an entry.
  std::unique_lock lock(mutex_);
  const auto [entry, added] = plans_.try_emplace(std::move(key), Entry{plan, newest.begin()});
  newest.front() = &entry->first;
  if (added) oldest_first_.splice(oldest_first_.end(), newest);
  while (is_over_capacity()) {
    auto evicted = plans_.extract(*oldest_first_.front());
    oldest_first_.pop_front();
    lock.unlock();
    evicted = {};
    lock.lock();
  }
  return plan;
}

std::size_t PlanCache::size() const {
  const std::lock_guard lock(mutex_);
  return plans_.size();
}

bool PlanCache::is_over_capacity() const {
  const std::size_t caches = family_->caches;
  const bool is_crowded =
      caches > least_cache_limit && caches / caches_per_plan > family_->options.plan_cache_size;
  return plans_.size() > (is_crowded ? std::min(capacity_, crowded_capacity) : capacity_);
}

std::shared_ptr<const RunPlan> PlanCache::make_plan(std::span<const PlanInput> inputs,
                                                    const PlanTarget& target) const try {
  const CompileOptions& options = family_->options;
  const std::shared_ptr<const compiler::Target> device =
      target.gpu
          ? compiler::gpu_target(kernels::gpu::target_of(target.gpu->device(), options.precision),
                                 target.workers)
          : compiler::cpu_target(target.workers, options.precision);
  const auto plan = std::make_shared<RunPlan>(
      RunPlan{compiler::plan_program(program_, inputs, options, *device)});
  for (compiler::Stage& stage : plan->later)
    plan->later_plans.push_back(std::make_unique<PlanCache>(stage, family_));
  if (target.gpu) {
    plan->gpu = std::make_shared<GpuPlan>(
        plan->first, target.gpu,
        PlanLoader::Options{.tune = options.tune, .shapes_vary = has_varying_shapes(program_)},
        options.replay && is_whole_graph_ && plan->is_complete());
  }
  return plan;
} catch (const std::bad_alloc&) {
  fail(ErrorCode::out_of_memory, "there is too little memory to plan the run");
}

}  // namespace headrace::detail
