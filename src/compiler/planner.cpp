#include "compiler/planner.hpp"

#include <algorithm>
#include <array>

#include "compiler/device/device_plan.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/pipeline.hpp"

namespace headrace::compiler {
namespace {

using ir::absent;
using ir::ValueId;

// Each cached plan may have a planner for its rest, so those keep few.
constexpr std::size_t rest_capacity = 8;

// Whether each node can be lowered with what is known now.
std::vector<bool> find_plannable(const ir::Program& program) {
  std::vector<bool> plannable(program.size());
  const auto ready = [&](ValueId id) { return id == absent || plannable[id]; };
  const auto fixed = [&](ValueId id) { return id == absent || program[id].is<ir::Constant>(); };
  for (ValueId id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    plannable[id] = std::ranges::all_of(node.operands, ready) &&
                    std::ranges::all_of(node.shape_operands(), fixed);
  }
  return plannable;
}

// Lowers what can be, and leaves the other nodes to a planner of their own.
Plan split(const ir::Program& program, const std::vector<bool>& plannable,
           const LowerOptions& options, CompileOptions rest_options) {
  ir::Program rest = program;
  std::vector<bool> decides_shape(program.size());
  for (ValueId id = 0; id < program.size(); ++id) {
    ir::Node& node = rest[id];
    for (const ValueId operand : node.shape_operands()) {
      if (operand != absent) decides_shape[operand] = true;
    }
    if (plannable[id] && !node.is<ir::Constant>() && !node.is<ir::Packed>()) {
      node.op = ir::Input{id};
      node.operands.clear();
    }
  }
  rest = rest.extract(rest.outputs);

  std::vector<ValueId> handed_over;
  std::vector<Place> sources;
  std::vector<bool> by_value;
  for (ir::Node& node : rest.nodes) {
    if (!node.is<ir::Input>()) continue;
    const ValueId id = node.as<ir::Input>()->index;
    node.op = ir::Input{static_cast<int>(sources.size())};
    by_value.push_back(decides_shape[id]);
    if (const auto* input = program[id].as<ir::Input>()) {
      sources.push_back({Place::Kind::input, static_cast<std::size_t>(input->index)});
    } else {
      sources.push_back({Place::Kind::output, handed_over.size()});
      handed_over.push_back(id);
    }
  }
  Plan plan = lower(program.extract(handed_over), options);
  rest_options.plan_cache_size = rest_capacity;
  plan.rest = std::make_shared<Planner>(std::move(rest), rest_options, std::move(by_value));
  plan.rest_inputs = std::move(sources);
  return plan;
}

}  // namespace

Planner::Planner(ir::Program program, const CompileOptions& options, std::vector<bool> by_value)
    : program_(std::move(program)),
      options_(options),
      by_value_(std::move(by_value)),
      input_dtypes_(by_value_.size()) {
  for (const ir::Node& node : program_.nodes) {
    const auto* input = node.as<ir::Input>();
    if (input == nullptr) continue;
    shapes_vary_ = shapes_vary_ || !node.type.is_static();
    if (is_by_value(input->index)) input_dtypes_[input->index] = node.type.dtype;
  }
}

std::shared_ptr<const Plan> Planner::plan(std::span<const PlanInput> inputs,
                                          const PlanTarget& target) {
  Key key = key_for(inputs, target);
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = plans_.find(key); found != plans_.end()) {
      oldest_first_.splice(oldest_first_.end(), oldest_first_, found->second.age);
      return found->second.plan;
    }
  }
  std::shared_ptr<const Plan> plan = make_plan(inputs, target);
  const std::lock_guard lock(mutex_);
  const auto [entry, added] = plans_.try_emplace(std::move(key), Entry{plan, {}});
  if (added) entry->second.age = oldest_first_.insert(oldest_first_.end(), &entry->first);
  if (plans_.size() > options_.plan_cache_size) {
    plans_.erase(plans_.find(*oldest_first_.front()));
    oldest_first_.pop_front();
  }
  return plan;
}

std::size_t Planner::cached_plans() const {
  const std::lock_guard lock(mutex_);
  return plans_.size();
}

Planner::Key Planner::key_for(std::span<const PlanInput> inputs, const PlanTarget& target) const {
  Key key;
  const auto append = [&](const void* bytes, std::size_t size) {
    if (size != 0) key.append(static_cast<const char*>(bytes), size);
  };
  // A plan keeps its device, so no other can come to have the same address.
  const std::array where = {target.workers, reinterpret_cast<std::size_t>(target.gpu.get())};
  append(where.data(), sizeof where);
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const Shape& shape = *inputs[index].shape;
    const std::size_t rank = shape.size();
    append(&rank, sizeof rank);
    append(shape.data(), rank * sizeof shape[0]);
    if (is_by_value(index)) {
      append(inputs[index].data, shape.element_count() * size_of(input_dtypes_[index]));
    }
  }
  return key;
}

std::shared_ptr<const Plan> Planner::make_plan(std::span<const PlanInput> inputs,
                                               const PlanTarget& target) const {
  ir::Program program = program_;
  std::vector<std::size_t> input_bytes(inputs.size());
  for (ir::Node& node : program.nodes) {
    if (!node.is<ir::Input>()) continue;
    const int index = node.as<ir::Input>()->index;
    node.type = {node.type.dtype, *inputs[index].shape};
    input_bytes[index] = node.type.bytes();
    if (is_by_value(index))
      node.op = ir::Constant{Blob::copy_of(inputs[index].data, node.type.bytes())};
  }
  specialize_program(program, options_.optimize);

  LowerOptions options{.workers = target.workers, .fuse = options_.optimize};
  if (target.gpu) options.gpu = kernels::gpu::target_of(target.gpu->device(), options_.precision);
  const std::vector<bool> plannable = find_plannable(program);
  const bool whole =
      std::ranges::all_of(program.outputs, [&](ValueId id) { return plannable[id]; });
  auto plan = std::make_shared<Plan>(whole ? lower(program, options)
                                           : split(program, plannable, options, options_));
  for (const ValueId output : program.outputs) plan->results.push_back(program[output].type);
  plan->input_bytes = std::move(input_bytes);
  if (target.gpu) {
    plan->on_device = std::make_shared<DevicePlan>(
        *plan, target.gpu,
        DevicePlan::Options{.replay = options_.replay, .shapes_vary = shapes_vary_});
  }
  return plan;
}

}  // namespace headrace::compiler
