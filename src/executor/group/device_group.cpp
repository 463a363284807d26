#include "headrace/device_group.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "execution/group/dispatcher.hpp"
#include "executor/compiled_graph.hpp"
#include "executor/group/model_job.hpp"

namespace headrace {
namespace detail {

struct GroupState {
  std::vector<Context> contexts;
  std::shared_ptr<const Replicas> model;
  std::shared_ptr<Dispatcher> dispatcher;

  Future<Results> submit(const Feeds& feeds, const RequestOptions& options, bool split) const {
    const auto job = std::make_shared<ModelJob>(model, feeds, split, options.name);
    job->promise().on_cancel(dispatcher->submit(
        {job, job->writers(), options.deadline, options.stop_token, options.name}));
    return job->promise().future();
  }
};

}  // namespace detail

namespace {

void check_contexts(const std::string& name, const std::vector<Context>& contexts) {
  if (contexts.empty()) reject("device group \"{}\" needs at least one context", name);
  for (auto each = contexts.begin(); each != contexts.end(); ++each) {
    if (const auto twin = std::find(contexts.begin(), each, *each); twin != each) {
      reject("device group \"{}\" is given one context, on {}, twice: as numbers {} and {}", name,
             each->device(), twin - contexts.begin(), each - contexts.begin());
    }
  }
}

}  // namespace

DeviceGroup::DeviceGroup(Graph graph, std::vector<Context> contexts,
                         const DeviceGroupOptions& options) {
  check_contexts(options.name, contexts);
  auto dispatcher = std::make_shared<detail::Dispatcher>(contexts, options.name, options.priority,
                                                         options.max_pending);

  // Contexts of one family share packed weights. The last compilation may use up the graph's own.
  const auto is_like_first = [&](const Context& context) {
    return compiler::family_of(context.properties().kind) ==
           compiler::family_of(contexts.front().properties().kind);
  };
  const auto unlike = std::ranges::find_if_not(contexts, is_like_first);
  std::shared_ptr<const detail::CompiledGraph> other;
  if (unlike != contexts.end()) other = graph.compile(*unlike, options.compile).compiled_;
  const Executable first = std::move(graph).compile(contexts.front(), options.compile);

  detail::Replicas model{{}, first.compiled_};
  for (const Context& context : contexts) {
    model.executables.push_back({context, is_like_first(context) ? first.compiled_ : other});
  }
  state_ = std::make_shared<detail::GroupState>(
      detail::GroupState{std::move(contexts), std::make_shared<detail::Replicas>(std::move(model)),
                         std::move(dispatcher)});
}

const std::vector<Context>& DeviceGroup::contexts() const { return state_->contexts; }

const std::vector<Executable>& DeviceGroup::replicas() const { return state_->model->executables; }

Future<Results> DeviceGroup::run_async(const Feeds& feeds, const RequestOptions& options) const {
  return state_->submit(feeds, options, false);
}

Future<Results> DeviceGroup::run_split_async(const Feeds& feeds,
                                             const RequestOptions& options) const {
  return state_->submit(feeds, options, true);
}

Future<void> DeviceGroup::when_room() const { return state_->dispatcher->when_room(); }

DeviceGroupStatistics DeviceGroup::statistics() const {
  const detail::Dispatcher::Snapshot snapshot = state_->dispatcher->snapshot();
  DeviceGroupStatistics statistics{.devices = {}, .pending = snapshot.pending};
  for (const auto& [completed, rows, failed, rerouted, running, lost] : snapshot.devices)
    statistics.devices.push_back({completed, rows, failed, rerouted, running, lost});
  return statistics;
}

}  // namespace headrace
