#include "executor/submit.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "base/yielding.hpp"
#include "executor/entropy.hpp"
#include "executor/feeds.hpp"
#include "executor/gpu/arena_layout.hpp"
#include "executor/overrides.hpp"
#include "executor/run_job.hpp"
#include "runtime/memory/byte_range.hpp"

namespace headrace::detail {
namespace {

void bind_inputs(RunBindings& bindings, const RunRequest& request) {
  const std::vector<Tensor> feeds =
      match_feeds(request.placeholders, *bindings.graph->placeholder_names, request.feeds);
  bindings.graph = with_overrides(std::move(bindings.graph), [&](std::size_t index) {
    return static_cast<bool>(feeds[index]);
  });
  bindings.inputs.reserve(bindings.graph->inputs.size());
  for (const CompiledGraph::Input& input : bindings.graph->inputs) {
    Tensor& feed = bindings.inputs.emplace_back().feed;
    if (input.entropy) feed = Tensor::from(std::vector{next_entropy()}, Shape());
    if (!input.is_placeholder()) continue;
    const ValueInfo& info = request.placeholders[input.placeholder].info;
    feed = feeds[input.placeholder];
    if (!feed) reject("input \"{}\" is not fed: expected {}", info.name, describe(info));
  }
}

void bind_destinations(RunBindings& bindings, const Results& destinations) {
  const CompiledGraph& graph = *bindings.graph;
  std::map<ByteRange, std::size_t, ByteRange::Before> results_by_bytes;
  for (const auto& [key, tensor] : destinations) {
    const std::size_t index = find_key(graph.target_keys, *graph.target_names, key);
    if (index == graph.targets.size()) {
      reject("\"{}\" is not a target of this run, whose targets are: {}", key.name(),
             quoted_list(graph.targets, [](const ValueInfo& each) { return each.name; }));
    }
    const ValueInfo& target = graph.targets[index];
    if (bindings.results[index].tensor) reject("result \"{}\" is given twice", target.name);
    if (tensor) TensorState::of(tensor).place_if_promised();
    if (!tensor || !TensorState::of(tensor).placed()) {
      reject("the tensor for result \"{}\" is null, or its shape is not known yet", target.name);
    }
    if (tensor.dtype() != target.dtype) {
      reject("the tensor for result \"{}\" has the wrong type: expected {}, got {}", target.name,
             to_string(target.dtype), to_string(tensor.dtype()));
    }
    const Buffer& buffer = TensorState::of(tensor).buffer();
    if (buffer.size() != 0 && !results_by_bytes.emplace(ByteRange(region_of(buffer)), index).second)
      reject("the tensor for result \"{}\" overlaps another result's", target.name);
    bindings.results[index].tensor = tensor;
  }
  for (const RunBindings::Input& input : bindings.inputs) {
    if (results_by_bytes.empty()) return;
    if (!input.feed || !TensorState::of(input.feed).placed()) continue;
    const Buffer& buffer = TensorState::of(input.feed).buffer();
    if (buffer.size() == 0) continue;
    const ByteRange bytes(region_of(buffer));
    for (auto each = results_by_bytes.lower_bound(bytes);
         each != results_by_bytes.end() && each->first.overlaps(bytes);
         each = results_by_bytes.erase(each)) {
      bindings.results[each->second].overlaps_feed = true;
    }
  }
}

const ir::Type* static_type(const RunBindings& bindings, std::size_t result) {
  const ir::Type* const type = bindings.plan ? &bindings.plan->results[result] : nullptr;
  return type != nullptr && type->is_static() ? type : nullptr;
}

// Takes a GPU's arena and the results that have a known shape, unless that might keep memory from
// other runs. The run then takes them when its turn comes.
void allocate_early(RunBindings& bindings, const RunRequest& request, JobRequest& job) {
  if (!bindings.plan) return;
  const RunPlan& plan = *bindings.plan;
  const auto for_each_new_result = [&](const auto& visit) {
    for (std::size_t index = 0; index < bindings.results.size(); ++index) {
      const ir::Type* const type = static_type(bindings, index);
      if (type != nullptr && !bindings.results[index].tensor) visit(index, *type);
    }
  };
  job.bytes = plan.arena_bytes();
  for_each_new_result(
      [&](std::size_t /*index*/, const ir::Type& type) { job.bytes += type.bytes(); });

  const auto allocate = [&] {
    // In stream order, so that runs in one stream's queue share an arena. Before the results, so
    // that it tends to lie where it did last time, and a capture made there serves again.
    if (plan.gpu) job.scratch = request.stream.allocate(plan.arena_bytes());
    for_each_new_result([&](std::size_t index, const ir::Type& type) {
      bindings.results[index] = {Tensor::empty(request.stream, type.dtype, type.sizes), true, true};
    });
  };
  if (allocate_ahead(bindings.context, job.bytes, std::cref(allocate))) return;
  job.scratch = {};
  for (RunBindings::Result& result : bindings.results) {
    if (result.direct) result = {};
  }
}

Results bind_results(RunBindings& bindings, const RunRequest& request, JobRequest& job) {
  const CompiledGraph& graph = *bindings.graph;
  bindings.results.resize(graph.targets.size());
  bind_destinations(bindings, request.destinations);
  allocate_early(bindings, request, job);
  std::vector<Results::Entry> entries;
  entries.reserve(graph.targets.size());
  for (std::size_t index = 0; index < graph.targets.size(); ++index) {
    RunBindings::Result& result = bindings.results[index];
    const ValueInfo& target = graph.targets[index];
    const ir::Type* const type = static_type(bindings, index);
    if (!result.tensor) {
      result.is_new = true;
      result.tensor = type != nullptr
                          ? TensorState::promised(bindings.context, target.dtype, type->sizes)
                          : TensorState::unplaced(target.dtype);
    } else if (type != nullptr && !result.direct) {
      check_result_shape(target, result.tensor.shape(), *type);
      // Kernels must not write what a later one reads as a feed.
      result.direct =
          !result.overlaps_feed && is_resident(result.tensor.buffer(), bindings.context);
      result.reported = index == 0 && graph.reports_first_target && bindings.plan->gpu &&
                        bindings.plan->is_complete() &&
                        type->bytes() <= ArenaLayout::most_result_bytes;
    }
    entries.emplace_back(graph.target_keys[index], result.tensor);
  }
  return Results(std::move(entries));
}

std::string label_of(const CompiledGraph& graph, const std::string& name) {
  if (!name.empty()) return "the run \"" + name + '"';
  if (!graph.targets.empty()) return "the run of \"" + graph.targets.front().name + '"';
  return graph.assigned.empty() ? "the run"
                                : "the run that assigns \"" + graph.assigned.front()->name + '"';
}

// Queues the job behind the runs whose tensors and variables it shares, and enters it in their
// orders.
JobTicket queue(const Stream& stream, RunBindings bindings, std::shared_ptr<RunControl> control,
                JobRequest job) {
  std::vector<UseOrder*> read;
  std::vector<UseOrder*> written;
  // The job may end, and drop its references, before the orders are updated below. They are kept
  // alive by the caller's feeds, the control's results, and the variables, whose cells this lock
  // holds still. It is let go before this thread issues the run to a device.
  std::unique_lock lock(use_order_mutex());
  for (std::size_t index = 0; index < bindings.inputs.size(); ++index) {
    RunBindings::Input& input = bindings.inputs[index];
    if (bindings.graph->inputs[index].entropy) continue;  // The job alone has it.
    if (input.feed) {
      TensorState& tensor = TensorState::of(input.feed);
      // Once its writer has ended, a tensor's memory knows whether it still holds that run's
      // failure.
      const Event& writer = tensor.order.writer();
      if (writer && (!writer.finished() || !tensor.placed())) job.needs.push_back(writer);
      if (tensor.placed()) {
        job.reads.push_back(tensor.buffer());
      } else if (job.streamless) {
        job.late_uses.push_back({TensorState::weak(input.feed)});
      }
      read.push_back(&tensor.order);
    } else {
      input.cell = bindings.graph->inputs[index].variable->cell;
      input.cell->order.append_writer(job.after);
      read.push_back(&input.cell->order);
    }
  }
  for (const RunBindings::Result& result : bindings.results) {
    TensorState& tensor = TensorState::of(result.tensor);
    if (tensor.placed()) {
      job.writes.push_back(tensor.buffer());
    } else if (tensor.is_promised()) {
      job.late_uses.push_back({TensorState::weak(result.tensor), true});
    }
    written.push_back(&tensor.order);
  }
  for (const std::shared_ptr<Variable>& variable : bindings.graph->assigned) {
    written.push_back(&bindings.assigned.emplace_back(variable->cell)->order);
  }
  for (const UseOrder* order : written) order->append_users(job.after);

  job.job = bindings.target.gpu
                ? make_gpu_run(std::move(bindings), std::move(control), region_of(job.scratch))
                : make_cpu_run(std::move(bindings), std::move(control));
  const auto enter_in_orders = [&](const Event& done) {
    for (UseOrder* order : read) order->add_reader(done);
    for (UseOrder* order : written) order->set_writer(done);
    lock.unlock();
  };
  return submit_job(stream, std::move(job), std::cref(enter_in_orders));
}

Run plan_and_queue(const std::shared_ptr<const CompiledGraph>& graph, const RunRequest& request,
                   trace::Time called) {
  // A call that throws must leave no run behind, whose handlers would be called later.
  if (request.caller_waits || request.descriptor.wait_until_completed) {
    refuse_wait_for_later_work(request.stream);
  }
  const Context context = request.stream.context();
  const WorkPriority priority(request.stream.priority());
  RunBindings bindings{graph, context, plan_target(*graph, context)};
  bind_inputs(bindings, request);
  const auto has_shape = [](const RunBindings::Input& input) {
    return !input.feed || TensorState::of(input.feed).has_shape();
  };
  if (std::ranges::all_of(bindings.inputs, has_shape)) bindings.make_plan();

  const RunDescriptor& descriptor = request.descriptor;
  JobRequest job{.label = label_of(*graph, descriptor.name),
                 .streamless = request.streamless,
                 .caller_waits = request.caller_waits || descriptor.caller_waits ||
                                 descriptor.wait_until_completed,
                 .name = descriptor.name,
                 .called = called,
                 .deadline = descriptor.deadline};
  for (const auto& [signal, value] : descriptor.waits) job.waits.push_back({signal, value});
  for (const auto& [signal, value] : descriptor.signals) job.signals.push_back({signal, value});
  const auto control = std::make_shared<RunControl>(job.label, bind_results(bindings, request, job),
                                                    descriptor, request.stream.priority());
  return control->attach(queue(request.stream, std::move(bindings), control, std::move(job)));
}

}  // namespace

Run submit_run(const std::shared_ptr<const CompiledGraph>& graph, const RunRequest& request) {
  const trace::Time called = monitor_time(request.stream);
  Run run;
  try {
    run = plan_and_queue(graph, request, called);
  } catch (...) {
    const std::string& name = request.descriptor.name;
    record_refusal(request.stream, name, label_of(*graph, name), called,
                   Status(std::current_exception()));
    throw;
  }
  if (request.descriptor.wait_until_completed) run.wait();
  return run;
}

}  // namespace headrace::detail
