#include "executor/run_stages.hpp"

#include <algorithm>
#include <list>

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
  std::vector<compiler::PlanInput> shapes;
  shapes.reserve(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index)
    shapes.push_back({&input_shape(*this, index)});
  // Shapes that have a plan were checked before it was made.
  plan = graph->plans->find(shapes, target);
  if (plan) return;
  ShapeChecker checker;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const CompiledGraph::Input& input = graph->inputs[index];
    if (input.is_placeholder())
      checker.check((*graph->placeholders)[input.placeholder], *shapes[index].shape);
  }
  plan = graph->plans->plan(shapes, target);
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
  // Pinned memory is across the bus. Metal's is shared with the host, and is the device's own.
  const bool pinned = region.host() != nullptr && !region.memory->opaque;
  return region.memory->device == device_of(context) && !pinned &&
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
    return result.direct || result.reported || !tensor.placed() ||
           is_resident(tensor.buffer(), context());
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
    if (!plan_->is_complete()) input_shapes_.push_back(input_shape(bindings_, index));
  }
  allocate_outputs();
}

StageValues RunStages::Frame::take_inputs() {
  StageValues values;
  values.reserve(stage().inputs.size());
  for (const compiler::Stage::Input& input : stage().inputs) values.push_back(slots[input.slot]);
  for (const compiler::Stage::Input& input : stage().inputs) {
    if (input.is_last_use) slots[input.slot] = {};
  }
  return values;
}

void RunStages::Frame::store(const std::vector<compiler::ValueSlot>& into, StageValues values) {
  for (std::size_t each = 0; each < into.size(); ++each) {
    if (into[each] != compiler::no_slot) slots[into[each]] = std::move(values[each]);
  }
}

void RunStages::leave_stage() {
  const std::shared_ptr<const RunPlan> plan = std::move(plan_);
  StageValues outputs;
  outputs.reserve(outputs_.size());
  for (std::size_t index = 0; index < outputs_.size(); ++index)
    outputs.push_back({std::move(outputs_[index]), plan->first.outputs[index].sizes});

  if (!plan->is_complete()) {
    Frame& frame = frames_.emplace_back(Frame{plan, StageValues(plan->slot_count)});
    for (std::size_t index = 0; index < inputs_.size(); ++index)
      frame.slots[index] = {std::move(inputs_[index]), std::move(input_shapes_[index])};
    frame.store(plan->first_outputs, std::move(outputs));
  } else if (Frame& frame = frames_.back(); frame.loop) {
    frame.loop->finish_step(std::move(outputs));
  } else {
    frame.store(frame.stage().outputs, std::move(outputs));
    ++frame.index;
  }
  inputs_.clear();
  input_shapes_.clear();
}

bool RunStages::leave_loop(Thread thread, const RegionCopy& copy) {
  Frame& frame = frames_.back();
  if (thread != Thread::host && !frame.loop->has_quick_results()) return false;
  std::shared_ptr<const RunPlan> body;
  if (frame.loop->lacks_collected_shapes()) {
    try {
      body = plan_stage(thread);
      if (!body) return false;
    } catch (const Error& error) {
      // A body that does not fit its arguments is no error, since it never runs.
      if (error.code() == ErrorCode::out_of_memory) throw;
    }
  }
  std::span<const ir::Type> body_types;
  if (body) body_types = body->results;
  frame.store(frame.stage().outputs, frame.loop->results(context(), body_types, copy));
  frame.loop.reset();
  ++frame.index;
  return true;
}

// The plan of the innermost frame's current stage. Null if only a host thread could make it.
std::shared_ptr<const RunPlan> RunStages::plan_stage(Thread thread) const {
  const Frame& frame = frames_.back();
  const std::vector<compiler::Stage::Input>& inputs = frame.stage().inputs;
  std::vector<compiler::PlanInput> known(inputs.size());
  std::list<std::vector<std::byte>> downloads;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const auto& [buffer, shape] =
        frame.loop ? frame.loop->arguments()[index] : frame.slots[inputs[index].slot];
    known[index].shape = &shape;
    if (inputs[index].by_value)
      known[index].elements.emplace(host_elements(buffer, downloads.emplace_back()), buffer.size());
  }
  PlanCache& plans = *frame.plan->later_plans[frame.index];
  return thread == Thread::host ? plans.plan(known, bindings_.target)
                                : plans.find(known, bindings_.target);
}

bool RunStages::enter_next(Thread thread, const RegionCopy& copy) {
  if (plan_) leave_stage();
  Frame& frame = frames_.back();
  while (const auto& loop = frame.stage().loop) {
    if (!frame.loop) frame.loop.emplace(*loop, frame.take_inputs());
    if (frame.loop->proceeds()) break;
    if (!leave_loop(thread, copy)) return false;
  }
  plan_ = plan_stage(thread);
  if (!plan_) return false;

  const auto bind = [&](const StageValues& values) {
    for (const auto& [buffer, shape] : values) {
      inputs_.push_back(buffer);
      if (!plan_->is_complete()) input_shapes_.push_back(shape);
    }
  };
  frame.loop ? bind(frame.loop->arguments()) : bind(frame.take_inputs());
  // The outputs of a plan's last stage are those of the plan, so its frame is not needed for them.
  if (frame.index + 1 == frame.plan->later.size()) frames_.pop_back();
  allocate_outputs();
  return true;
}

void RunStages::rewind() { *this = RunStages(std::move(bindings_)); }

void RunStages::allocate_outputs() {
  outputs_.clear();
  for (std::size_t index = 0; index < plan_->first.outputs.size(); ++index) {
    const bool direct =
        !has_next() && index < bindings_.results.size() && bindings_.results[index].direct;
    // Its size is what the first stage was promised, and kernels must not write past it.
    if (direct && plan_ != bindings_.plan) {
      check_result_shape(bindings_.graph->targets[index],
                         TensorState::of(bindings_.results[index].tensor).shape(),
                         plan_->first.outputs[index]);
    }
    outputs_.push_back(direct ? TensorState::of(bindings_.results[index].tensor).buffer()
                              : allocate_idle(context(), plan_->first.outputs[index].bytes()));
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
      check_result_shape(bindings_.graph->targets[index], tensor.shape(),
                         plan_->first.outputs[index]);
    }
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (results[index].direct || results[index].reported) continue;
    TensorState& tensor = TensorState::of(results[index].tensor);
    if (!tensor.placed() && tensor.place(plan_->first.outputs[index].sizes, outputs_[index]))
      continue;
    if (outputs_[index].size() != 0) copy(region_of(tensor.buffer()), region_of(outputs_[index]));
  }
}

void RunStages::commit() const {
  if (bindings_.assigned.empty()) return;
  // Made first, so that a failure assigns nothing. The old values are dropped after the locks.
  std::vector<std::vector<Buffer>> values;
  for (const Buffer& output : std::span(outputs_).subspan(bindings_.results.size()))
    values.push_back({output});
  Mutex whole;  // A fork waits for any lock, so its child has all of the assignments or none.
  const std::lock_guard no_fork(whole);
  for (std::size_t index = 0; index < values.size(); ++index) {
    VariableCell& cell = *bindings_.assigned[index];
    const std::lock_guard lock(cell.mutex);
    cell.copies.swap(values[index]);
  }
}

}  // namespace headrace::detail
