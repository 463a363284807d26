#include "compiler/run/run_job.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "compiler/run/feeds.hpp"

namespace headrace::detail {
namespace {

const Shape& input_shape(const RunBindings& bindings, std::size_t index) {
  const Tensor& feed = bindings.inputs[index].feed;
  return feed ? TensorState::of(feed).shape() : bindings.graph->inputs[index].variable->shape;
}

std::vector<std::byte*> addresses(const std::vector<Buffer>& buffers) {
  std::vector<std::byte*> result(buffers.size());
  std::ranges::transform(buffers, result.begin(), host_address);
  return result;
}

}  // namespace

void RunBindings::make_plan(std::size_t workers) {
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
  plan = graph->planner->plan(shapes, workers);
}

void check_result_shape(const ValueInfo& target, const Shape& given, const ir::Type& computed) {
  if (given != computed.sizes) {
    reject("the tensor for result \"{}\" has the wrong shape: expected {}, got {}", target.name,
           ir::describe_sizes(computed.sizes), to_string(given));
  }
}

RunJob::RunJob(Context context, RunBindings bindings, std::shared_ptr<RunControl> control)
    : context_(std::move(context)), bindings_(std::move(bindings)), control_(std::move(control)) {}

std::size_t RunJob::next_phase() {
  if (!cursor_) start();
  while (true) {
    control_->throw_if_stopped();
    if (const std::size_t tiles = cursor_->next_phase()) return tiles;
    if (!stage_.plan->rest) break;
    enter_rest();
  }
  deliver();
  return 0;
}

void RunJob::run_tile(std::size_t tile) {
  control_->throw_if_stopped();
  cursor_->run_tile(tile);
}

void RunJob::finish(const Status& status) noexcept {
  if (status.ok()) {
    for (std::size_t index = 0; index < bindings_.assigned.size(); ++index) {
      bindings_.assigned[index]->value =
          std::move(stage_.outputs[bindings_.results.size() + index]);
    }
  }
  // Whoever sees the run end must also see its memory back in the pool.
  cursor_.reset();
  stage_ = {};
  bindings_ = {};
  control_.reset();
  context_.reset();
}

void RunJob::start() {
  control_->begin();
  if (!bindings_.plan) bindings_.make_plan(worker_count(*context_));
  Stage first{bindings_.plan};
  for (std::size_t index = 0; index < bindings_.inputs.size(); ++index) {
    const auto& [feed, cell] = bindings_.inputs[index];
    first.inputs.push_back(feed ? TensorState::of(feed).buffer() : cell->value);
    if (first.plan->rest) first.input_shapes.push_back(input_shape(bindings_, index));
  }
  enter(std::move(first));
}

void RunJob::enter(Stage stage) {
  cursor_.reset();
  stage_ = std::move(stage);
  const compiler::Plan& plan = *stage_.plan;
  for (std::size_t index = 0; index < plan.outputs.size(); ++index) {
    const bool direct =
        !plan.rest && index < bindings_.results.size() && bindings_.results[index].direct;
    stage_.outputs.push_back(direct ? TensorState::of(bindings_.results[index].tensor).buffer()
                                    : allocate_idle(*context_, plan.outputs[index].bytes()));
  }
  // Taken only now, so that runs which are merely queued hold no arena.
  if (plan.arena_bytes != 0) stage_.arena = allocate_idle(*context_, plan.arena_bytes);
  cursor_.emplace(plan, compiler::PlanMemory{stage_.arena ? host_address(stage_.arena) : nullptr,
                                             addresses(stage_.inputs), addresses(stage_.outputs)});
}

void RunJob::enter_rest() {
  Stage next;
  for (const compiler::Place& source : stage_.plan->rest_inputs) {
    const bool given = source.kind == compiler::Place::Kind::input;
    next.inputs.push_back((given ? stage_.inputs : stage_.outputs)[source.index]);
    next.input_shapes.push_back(given ? stage_.input_shapes[source.index]
                                      : Shape(stage_.plan->outputs[source.index].sizes));
  }
  std::vector<compiler::PlanInput> inputs(next.inputs.size());
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    inputs[index] = {&next.input_shapes[index], host_address(next.inputs[index])};
  }
  next.plan = stage_.plan->rest->plan(inputs, worker_count(*context_));
  enter(std::move(next));
}

void RunJob::deliver() {
  const auto& results = bindings_.results;
  for (std::size_t index = 0; index < results.size(); ++index) {
    const TensorState& tensor = TensorState::of(results[index].tensor);
    if (!results[index].direct && tensor.placed()) {
      check_result_shape(bindings_.graph->targets[index], tensor.shape(),
                         stage_.plan->outputs[index]);
    }
  }
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (results[index].direct) continue;
    TensorState& tensor = TensorState::of(results[index].tensor);
    Buffer& computed = stage_.outputs[index];
    if (tensor.placed()) {
      std::copy_n(host_address(computed), computed.size(), host_address(tensor.buffer()));
    } else {
      tensor.place(stage_.plan->outputs[index].sizes, std::move(computed));
    }
  }
}

}  // namespace headrace::detail
