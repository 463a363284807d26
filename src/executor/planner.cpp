#include "executor/planner.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/pipeline.hpp"
#include "executor/gpu/gpu_plan.hpp"

namespace headrace::compiler {
namespace {

using ir::absent;
using ir::ValueId;

// Each cached plan may have a planner for its rest, so those keep few.
constexpr std::size_t rest_capacity = 8;
constexpr std::size_t least_tree_capacity = 1024;

// Whether each node can be lowered with what is known now.
std::vector<bool> find_plannable(const ir::Program& program) {
  std::vector<bool> plannable(program.size());
  const auto ready = [&](ValueId id) { return id == absent || plannable[id]; };
  const auto fixed = [&](ValueId id) { return id == absent || program[id].is<ir::Constant>(); };
  for (ValueId id = 0; id < program.size(); ++id) {
    const ir::Node& node = program[id];
    plannable[id] = !node.is<ir::While>() && std::ranges::all_of(node.operands, ready) &&
                    std::ranges::all_of(node.shape_operands(), fixed);
  }
  return plannable;
}

// Whether each node is needed whichever way the open conditions go.
std::vector<bool> find_certain(const ir::Program& program) {
  std::vector<bool> certain(program.size());
  for (const ValueId output : program.outputs) certain[output] = true;
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    const ir::Node& node = program[id];
    for (const ValueId operand : node.is<ir::Choose>() ? node.shape_operands() : node.operands) {
      if (operand != absent && certain[id]) certain[operand] = true;
    }
  }
  return certain;
}

// The first loop that has all its operands.
ValueId find_ready_loop(const ir::Program& program, const std::vector<bool>& plannable,
                        const std::vector<bool>& certain) {
  for (ValueId id = 0; id < program.size(); ++id) {
    const auto ready = [&](ValueId operand) { return plannable[operand]; };
    if (certain[id] && program[id].is<ir::While>() &&
        std::ranges::all_of(program[id].operands, ready))
      return id;
  }
  return absent;
}

// With no step to show it, what a loop collects has the shape that its first would have given.
std::vector<ir::Type> collected_types(const ir::Program& program, const ir::Node& node,
                                      const Target& target) {
  const ir::While& loop = *node.as<ir::While>();
  ir::Program body = *loop.body;
  std::vector<ir::Type> types;
  const auto read_types = [&] {
    types.clear();
    for (const ValueId id : std::span(body.outputs).subspan(loop.states))
      types.push_back(body[id].type);
  };
  read_types();
  if (types.empty()) return types;
  for (ir::Node& each : body.nodes) {
    if (const auto* input = each.as<ir::Input>())
      each.type = program[node.operands[input->index]].type;
  }
  try {
    specialize_program(body, false, target);
  } catch (const Error&) {
    return types;  // It is the body's to report, if it runs.
  }
  read_types();
  return types;
}

// Lowers what can be, and leaves the other nodes to a planner of their own.
Plan split(const ir::Program& program, const std::vector<bool>& plannable, const Target& target,
           CompileOptions rest_options, const Planner::Census& census) {
  const std::vector<bool> certain = find_certain(program);
  const ValueId loop = find_ready_loop(program, plannable, certain);
  ir::Program rest = program;
  std::vector<bool> decides_shape(program.size());
  for (ValueId id = 0; id < program.size(); ++id) {
    ir::Node& node = rest[id];
    for (const ValueId operand : node.shape_operands()) {
      if (operand != absent) decides_shape[operand] = true;
    }
    const bool from_loop = node.is<ir::LoopResult>() && node.operands[0] == loop;
    // A narrowing stays, so that its operand is handed over and not its rounded result.
    const bool stays = node.is<ir::Constant>() || node.is<ir::Packed>() || node.is_narrowing();
    if (from_loop || node.is<ir::Input>() || (certain[id] && plannable[id] && !stays)) {
      node.op = ir::Input{id};
      node.operands.clear();
    }
  }
  rest = rest.extract(rest.outputs);

  std::vector<ValueId> handed_over;
  const auto source_of = [&](ValueId id) -> Plan::Source {
    using Kind = Plan::Source::Kind;
    if (const auto* input = program[id].as<ir::Input>())
      return {Kind::input, static_cast<std::size_t>(input->index)};
    if (const auto* result = program[id].as<ir::LoopResult>()) return {Kind::loop, result->index};
    const auto index =
        static_cast<std::size_t>(std::ranges::find(handed_over, id) - handed_over.begin());
    if (index == handed_over.size()) handed_over.push_back(id);
    return {Kind::output, index};
  };
  std::vector<Plan::Source> sources;
  std::vector<bool> by_value;
  for (ir::Node& node : rest.nodes) {
    if (!node.is<ir::Input>()) continue;
    const ValueId id = node.as<ir::Input>()->index;
    node.op = ir::Input{static_cast<int>(sources.size())};
    by_value.push_back(decides_shape[id]);
    sources.push_back(source_of(id));
  }
  std::vector<Plan::Source> arguments;
  if (loop != absent)
    std::ranges::transform(program[loop].operands, std::back_inserter(arguments), source_of);

  Plan plan = lower(program.extract(handed_over), target, rest_options.optimize);
  if (loop != absent) {
    const ir::While& op = *program[loop].as<ir::While>();
    plan.loop = {std::make_shared<Planner>(*op.body, rest_options, std::vector<bool>(), census),
                 program[loop].origin, std::move(arguments), op.states,
                 collected_types(program, program[loop], target)};
  }
  rest_options.plan_cache_size = rest_capacity;
  plan.rest = std::make_shared<Planner>(std::move(rest), rest_options, std::move(by_value), census);
  plan.rest_inputs = std::move(sources);
  return plan;
}

}  // namespace

Planner::Planner(ir::Program program, const CompileOptions& options, std::vector<bool> by_value,
                 Census census)
    : program_(std::move(program)),
      options_(options),
      by_value_(std::move(by_value)),
      census_(census ? std::move(census)
                     : std::make_shared<const std::size_t>(
                           std::max(4 * options.plan_cache_size, least_tree_capacity))),
      input_dtypes_(by_value_.size()) {
  for (const ir::Node& node : program_.nodes) {
    const auto* input = node.as<ir::Input>();
    if (input == nullptr) continue;
    shapes_vary_ = shapes_vary_ || !node.type.is_static();
    if (is_by_value(input->index)) input_dtypes_[input->index] = node.type.dtype;
  }
}

// The plans share the program's weights, so they go first.
Planner::~Planner() {
  plans_.clear();
  program_.clear();
}

std::shared_ptr<const Plan> Planner::plan(std::span<const PlanInput> inputs,
                                          const PlanTarget& target) {
  Key key = key_for(inputs, target);
  if (std::shared_ptr<const Plan> found = find(key)) return found;
  std::shared_ptr<const Plan> plan = make_plan(inputs, target);
  decltype(oldest_first_) newest(1);  // Made first, so that a failure cannot leave half an entry.
  std::unique_lock lock(mutex_);
  const auto [entry, added] = plans_.try_emplace(std::move(key), Entry{plan, newest.begin()});
  newest.front() = &entry->first;
  if (added) oldest_first_.splice(oldest_first_.end(), newest);
  const auto is_crowded = [&] { return std::cmp_greater(census_.use_count(), *census_); };
  while (plans_.size() > options_.plan_cache_size || (plans_.size() > 1 && is_crowded())) {
    auto evicted = plans_.extract(*oldest_first_.front());
    oldest_first_.pop_front();
    lock.unlock();
    evicted = {};
    lock.lock();
  }
  return plan;
}

std::shared_ptr<const Plan> Planner::find(std::span<const PlanInput> inputs,
                                          const PlanTarget& target) {
  return find(key_for(inputs, target));
}

std::shared_ptr<const Plan> Planner::find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = plans_.find(key);
  if (found == plans_.end()) return nullptr;
  oldest_first_.splice(oldest_first_.end(), oldest_first_, found->second.age);
  return found->second.plan;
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
                                               const PlanTarget& target) const try {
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
  const std::shared_ptr<const Target> device =
      target.gpu ? gpu_target(kernels::gpu::target_of(target.gpu->device(), options_.precision),
                              target.workers)
                 : cpu_target(target.workers);
  specialize_program(program, options_.optimize, *device);

  const std::vector<bool> plannable = find_plannable(program);
  const bool whole =
      std::ranges::all_of(program.outputs, [&](ValueId id) { return plannable[id]; });
  auto plan = std::make_shared<Plan>(whole ? lower(program, *device, options_.optimize)
                                           : split(program, plannable, *device, options_, census_));
  for (const ValueId output : program.outputs) plan->results.push_back(program[output].type);
  plan->input_bytes = std::move(input_bytes);
  if (target.gpu) {
    plan->on_device = std::make_shared<GpuPlan>(
        *plan, target.gpu,
        GpuPlan::Options{
            .replay = options_.replay, .tune = options_.tune, .shapes_vary = shapes_vary_});
  }
  return plan;
} catch (const std::bad_alloc&) {
  fail(ErrorCode::out_of_memory, "there is too little memory to plan the run");
}

}  // namespace headrace::compiler
