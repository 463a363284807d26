// DeviceGroup.

#include "future.hpp"
#include "headrace/device_group.hpp"
#include "tensor_maps.hpp"

namespace headrace::python {
namespace {

template <auto queue>
FutureOf<ArrayResults> request(const DeviceGroup& self, const FeedMap& feed_map,
                               const Timeout& timeout, const OptionalStopToken& stop_token,
                               const std::string& name) {
  release_dropped();
  const Feeds feeds = to_tensor_map(feed_map, Sharing::read, nullptr);
  const RequestOptions options{deadline_after(timeout), stop_token.value_or(std::stop_token()),
                               name};
  const WithoutGil unlocked;
  return AnyFuture((self.*queue)(feeds, options), to_arrays);
}

template <auto submit_call, class... Arguments>
ArrayResults blocking(const Arguments&... arguments) {
  return submit_call(arguments...).result_or_cancel();
}

}  // namespace

void bind_groups(nb::module_& module) {
  using Member = DeviceGroupStatistics::Device;
  Record<Member>(module, "GroupMemberStatistics", "The runs of one device of a group.")
      .field("completed", &Member::completed)
      .field("rows", &Member::rows)
      .field("failed", &Member::failed)
      .field("rerouted", &Member::rerouted)
      .field("running", &Member::running)
      .field("lost", &Member::lost);
  Record<DeviceGroupStatistics>(module, "DeviceGroupStatistics", "Totals since the group was made.")
      .field("devices", &DeviceGroupStatistics::devices)
      .field("pending", &DeviceGroupStatistics::pending);

  const DeviceGroupOptions defaults;
  nb::class_<DeviceGroup> group(module, "DeviceGroup",
                                "One model on several devices, which share its requests.");
  group
      .def(
          "__init__",
          [](DeviceGroup* self, const Graph& graph, const std::vector<Context>& contexts,
             const std::string& name, std::size_t max_pending, int priority, bool optimize,
             std::size_t plan_cache_size, Precision precision, bool replay, bool tune) {
            const WithoutGil unlocked;
            new (self) DeviceGroup(graph, contexts,
                                   {name,
                                    max_pending,
                                    priority,
                                    {optimize, plan_cache_size, precision, replay, tune}});
          },
          "graph"_a, "contexts"_a, nb::kw_only(), "name"_a = defaults.name,
          "max_pending"_a = defaults.max_pending, "priority"_a = defaults.priority,
          "optimize"_a = defaults.compile.optimize,
          "plan_cache_size"_a = defaults.compile.plan_cache_size,
          "precision"_a = defaults.compile.precision, "replay"_a = defaults.compile.replay,
          "tune"_a = defaults.compile.tune, owns_weights<DeviceGroup>)
      .def_prop_ro("contexts", &DeviceGroup::contexts, nb::rv_policy::copy)
      .def_prop_ro("replicas", &DeviceGroup::replicas, nb::rv_policy::copy)
      .def(
          "when_room",
          [](const DeviceGroup& self) -> VoidFuture { return AnyFuture(self.when_room()); },
          "Done when the group is below max_pending.")
      .def("statistics", &DeviceGroup::statistics);
  const auto def_request = [&](const char* name, auto function, const char* doc) {
    group.def(name, function, "feeds"_a, nb::kw_only(), "timeout"_a = nb::none(),
              "stop_token"_a = nb::none(), "name"_a = "", doc);
  };
  constexpr auto whole = &request<&DeviceGroup::run_async>;
  constexpr auto split = &request<&DeviceGroup::run_split_async>;
  def_request("run_async", whole, "Queues a request for the device that should finish it first.");
  def_request("run_split_async", split, "Shares out the rows of a batch, and joins the results.");
  def_request("run",
              &blocking<whole, DeviceGroup, FeedMap, Timeout, OptionalStopToken, std::string>,
              "Blocks until the request ends.");
  def_request("run_split",
              &blocking<split, DeviceGroup, FeedMap, Timeout, OptionalStopToken, std::string>,
              "Blocks until all the rows have ended.");
}

}  // namespace headrace::python
