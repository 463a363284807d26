#include "executor/run_stages.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "executor/feeds.hpp"

namespace headrace::detail {
namespace {

// What a GPU's plan takes for granted of its inputs and outputs, as it chooses its kernels.
constexpr std::size_t gpu_operand_alignment = 16;

const Shape& input_shape(const RunBindings& bindings, std::size_t index) {
  const CompiledGraph::Input& input = bindings.graph->inputs[index];
  if (input.variable) return input.variable->shape;
  const Shape& fed = TensorState::of(bindings.inputs[index].feed).shape();
  return input.entropy
             ? fed
             : shape_as_read((*bindings.graph->placeholders)[input.placeholder].info, fed);
}

}  // namespace

void RunBindings::make_plan() {
  ShapeChecker checker;
  std::vector<compiler::PlanInput> shapes;
  shapes.reserve(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    shapes.push_back({&input_shape(*this, index)});
    if (graph->inputs[index].is_placeholder()) {
      checker.check((*graph->placeholders)[graph->inputs[index].placeholder], *shapes.back().shape);
    }
  }
  plan = graph->planner->plan(shapes, target);
}

void check_result_shape(const ValueInfo& target, const Shape& given, const ir::Type& computed) {
  if (given != computed.sizes) {
    reject("the tensor for result \"{}\" has the wrong shape: expected {}, got {}", target.name,
           ir::describe_sizes(computed.sizes), to_string(given));
  }
}

bool is_resident(const Buffer& buffer, const Context& context) {
  if (buffer.size() == 0) return true;
  if (!is_gpu(context)) return buffer.host_accessible();
  const driver::Region region = region_of(buffer);
  const auto start =
      reinterpret_cast<std::uintptr_t>(region.memory->opaque ? nullptr : region.memory->handle) +
      region.offset;
  return region.memory->device == device_of(context) && region.host() == nullptr &&
         start % gpu_operand_alignment == 0;
}

Buffer RunStages::input(std::size_t index) const {
  const auto& [feed, cell] = bindings_.inputs[index];
  if (feed) return TensorState::of(feed).buffer();
  const std::lock_guard lock(cell->mutex);
  const auto here = std::ranges::find_if(
      cell->copies, [this](const Buffer& copy) { return is_resident(copy, context()); });
  return here != cell->copies.end() ? *here : cell->copies.front();
}

bool RunStages::destinations_resident() const {
  return std::ranges::all_of(bindings_.results, [this](const RunBindings::Result& result) {
    const TensorState& tensor = TensorState::of(result.tensor);
    return result.direct || !tensor.placed() || is_resident(tensor.buffer(), context());
  });
}

void RunStages::fetch_variables() const {
  for (std::size_t index = 0; index < bindings_.inputs.size(); ++index) {
    const std::shared_ptr<VariableCell>& cell = bindings_.inputs[index].cell;
    if (!cell) continue;
    const Buffer value = input(index);
    if (is_resident(value, context())) continue;
    Buffer copy = allocate_idle(context(), value.size());
    driver::copy_blocking(region_of(copy), region_of(value));
    const std::lock_guard lock(cell->mutex);
    cell->copies.push_back(std::move(copy));
  }
}

void RunStages::enter_first() {
  if (!bindings_.plan) bindings_.make_plan();
  plan_ = bindings_.plan;
  for (RunBindings::Result& result : bindings_.results) {
    const TensorState& tensor = TensorState::of(result.tensor);
    if (result.is_new && tensor.placed()) result.direct = true;
  }
  inputs_.reserve(bindings_.inputs.size());
  for (std::size_t index = 0; index < bindings_.inputs.size(); ++index) {
    inputs_.push_back(input(index));
    if (plan_->rest) input_shapes_.push_back(input_shape(bindings_, index));
  }
  allocate_outputs();
}

StageValues RunStages::Finished::select(const std::vector<compiler::Plan::Source>& sources) const {
  using Kind = compiler::Plan::Source::Kind;
  StageValues values;
  values.reserve(sources.size());
  for (const auto& [kind, index] : sources) {
    values.push_back((kind == Kind::input    ? inputs
                      : kind == Kind::output ? outputs
                                             : loop_results)[index]);
  }
  return values;
}

RunStages::Finished RunStages::finish_stage() {
  Finished stage{std::move(plan_)};
  for (std::size_t index = 0; stage.plan->rest && index < inputs_.size(); ++index) {
    stage.inputs.push_back({std::move(inputs_[index]), std::move(input_shapes_[index])});
  }
  stage.outputs.reserve(outputs_.size());
  for (std::size_t index = 0; index < outputs_.size(); ++index) {
    stage.outputs.push_back({std::move(outputs_[index]), stage.plan->outputs[index].sizes});
  }
  inputs_.clear();
  input_shapes_.clear();
  return stage;
}

void RunStages::leave_stage() {
  Finished stage = finish_stage();
  if (const auto& loop = stage.plan->loop) {
    LoopState state(*loop, stage.select(loop->arguments));
    loops_.push_back({std::move(stage), std::move(state)});
  } else if (stage.plan->rest) {
    upcoming_ = {stage.plan->rest, stage.select(stage.plan->rest_inputs)};
    return;
  } else {
    loops_.back().state.finish_step(std::move(stage.outputs));
  }
  const Loop& loop = loops_.back();
  if (loop.state.proceeds()) upcoming_ = {loop.before.plan->loop->body, loop.state.arguments()};
}

void RunStages::leave_loop(const RegionCopy& copy) {
  Finished stage = std::move(loops_.back().before);
  stage.loop_results = loops_.back().state.results(context(), copy);
  loops_.pop_back();
  upcoming_ = {stage.plan->rest, stage.select(stage.plan->rest_inputs)};
}

bool RunStages::enter_next(Thread thread, const RegionCopy& copy) {
  if (plan_) leave_stage();
  if (!upcoming_.planner) {
    if (thread == Thread::worker && !loops_.back().state.has_quick_results()) return false;
    leave_loop(copy);
  }
  return enter(thread);
}

void RunStages::rewind() { *this = RunStages(std::move(bindings_)); }

bool RunStages::enter(Thread thread) {
  compiler::Planner& planner = *upcoming_.planner;
  const StageValues& inputs = upcoming_.inputs;
  std::vector<compiler::PlanInput> known(inputs.size());
  std::vector<std::vector<std::byte>> downloads(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const auto& [buffer, shape] = inputs[index];
    known[index] = {&shape,
                    planner.is_by_value(index) ? host_elements(buffer, downloads[index]) : nullptr};
  }
  plan_ = thread == Thread::host ? planner.plan(known, bindings_.target)
                                 : planner.find(known, bindings_.target);
  if (!plan_) return false;
  for (const auto& [buffer, shape] : inputs) {
    inputs_.push_back(buffer);
    if (plan_->rest) input_shapes_.push_back(shape);
  }
  upcoming_ = {};
  allocate_outputs();
  return true;
}

void RunStages::allocate_outputs() {
  outputs_.clear();
  for (std::size_t index = 0; index < plan_->outputs.size(); ++index) {
    const bool direct =
        !has_next() && index < bindings_.results.size() && bindings_.results[index].direct;
    // Its size is what the first stage was promised, and kernels must not write past it.
    if (direct && plan_ != bindings_.plan) {
      check_result_shape(bindings_.graph->targets[index],
                         TensorState::of(bindings_.results[index].tensor).shape(),
                         plan_->outputs[index]);
    }
    outputs_.push_back(direct ? TensorState::of(bindings_.results[index].tensor).buffer()
                              : allocate_idle(context(), plan_->outputs[index].bytes()));
  }
}

bool RunStages::is_quick_to_deliver() const {
  std::size_t bytes = 0;
  for (const RunBindings::Result& result : bindings_.results) {
    const TensorState& tensor = TensorState::of(result.tensor);
    if (!result.direct && tensor.placed()) bytes += tensor.buffer().size();
  }
  return bytes == 0 || (bytes <= quick_copy_bytes && destinations_resident());
}

void RunStages::deliver(const RegionCopy& copy) const {
  const auto& results = bindings_.results;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const TensorState& tensor = TensorState::of(results[index].tensor);
    if (!results[index].direct && tensor.placed()) {
      check_result_shape(bindings_.graph->targets[index], tensor.shape(), plan_->outputs[index]);
    }
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (results[index].direct) continue;
    TensorState& tensor = TensorState::of(results[index].tensor);
    if (!tensor.placed() && tensor.place(plan_->outputs[index].sizes, outputs_[index])) continue;
    if (outputs_[index].size() != 0) copy(region_of(tensor.buffer()), region_of(outputs_[index]));
  }
}

void RunStages::commit() const {
  if (bindings_.assigned.empty()) return;
  Mutex whole;  // A fork waits for any lock, so its child has all of the assignments or none.
  const std::lock_guard no_fork(whole);
  for (std::size_t index = 0; index < bindings_.assigned.size(); ++index) {
    std::vector<Buffer> copies{
        outputs_[bindings_.results.size() + index]};  // Dropped after the lock.
    VariableCell& cell = *bindings_.assigned[index];
    const std::lock_guard lock(cell.mutex);
    cell.copies.swap(copies);
  }
}

}  // namespace headrace::detail
