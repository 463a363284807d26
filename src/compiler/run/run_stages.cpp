#include "compiler/run/run_stages.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "compiler/run/feeds.hpp"

namespace headrace::detail {
namespace {

// What a GPU's plan takes for granted of its inputs and outputs, as it chooses its kernels.
constexpr std::size_t gpu_operand_alignment = 16;

const Shape& input_shape(const RunBindings& bindings, std::size_t index) {
  const Tensor& feed = bindings.inputs[index].feed;
  return feed ? TensorState::of(feed).shape() : bindings.graph->inputs[index].variable->shape;
}

}  // namespace

void RunBindings::make_plan() {
  ShapeChecker checker;
  std::vector<compiler::PlanInput> shapes;
  shapes.reserve(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    shapes.push_back({&input_shape(*this, index)});
    if (inputs[index].feed) {
      checker.check((*graph->placeholders)[graph->inputs[index].placeholder].info,
                    *shapes.back().shape);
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
  inputs_.reserve(bindings_.inputs.size());
  for (std::size_t index = 0; index < bindings_.inputs.size(); ++index) {
    inputs_.push_back(input(index));
    if (plan_->rest) input_shapes_.push_back(input_shape(bindings_, index));
  }
  allocate_outputs();
}

void RunStages::enter_rest() {
  std::vector<Buffer> inputs;
  std::vector<Shape> shapes;
  for (const compiler::Place& source : plan_->rest_inputs) {
    const bool given = source.kind == compiler::Place::Kind::input;
    inputs.push_back((given ? inputs_ : outputs_)[source.index]);
    shapes.push_back(given ? input_shapes_[source.index]
                           : Shape(plan_->outputs[source.index].sizes));
  }
  std::vector<compiler::PlanInput> known(inputs.size());
  std::vector<std::vector<std::byte>> downloads(inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    known[index] = {&shapes[index], host_address(inputs[index])};
    const driver::Region region = region_of(inputs[index]);
    if (!plan_->rest->is_by_value(index) || region.host() != nullptr || region.size == 0) continue;
    downloads[index].resize(region.size);
    region.memory->device->read(region, downloads[index].data());
    known[index].data = downloads[index].data();
  }
  plan_ = plan_->rest->plan(known, bindings_.target);
  inputs_ = std::move(inputs);
  input_shapes_ = std::move(shapes);
  allocate_outputs();
}

void RunStages::allocate_outputs() {
  outputs_.clear();
  for (std::size_t index = 0; index < plan_->outputs.size(); ++index) {
    const bool direct =
        !plan_->rest && index < bindings_.results.size() && bindings_.results[index].direct;
    outputs_.push_back(direct ? TensorState::of(bindings_.results[index].tensor).buffer()
                              : allocate_idle(context(), plan_->outputs[index].bytes()));
  }
}

void RunStages::deliver(const Copy& copy) const {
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
    if (!tensor.placed()) {
      tensor.place(plan_->outputs[index].sizes, outputs_[index]);
    } else if (outputs_[index].size() != 0) {
      copy(region_of(tensor.buffer()), region_of(outputs_[index]));
    }
  }
}

void RunStages::commit() const {
  for (std::size_t index = 0; index < bindings_.assigned.size(); ++index) {
    std::vector<Buffer> copies{
        outputs_[bindings_.results.size() + index]};  // Dropped after the lock.
    VariableCell& cell = *bindings_.assigned[index];
    const std::lock_guard lock(cell.mutex);
    cell.copies.swap(copies);
  }
}

}  // namespace headrace::detail
