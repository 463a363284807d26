// Compiling and running graphs.

#include <nanobind/stl/pair.h>

#include "future.hpp"
#include "headrace/graph.hpp"
#include "tensor_maps.hpp"

namespace headrace::python {
namespace {

using Targets = Hinted<"collections.abc.Sequence[Value | str]">;
using SignalValues = std::vector<std::pair<Signal, std::uint64_t>>;
using Handler = Hinted<
    "collections.abc.Callable[[headrace.typing.Results[Tensor], BaseException | None], object]">;

struct PythonRun : AnyFuture {
  explicit PythonRun(const Run& submitted) : AnyFuture(submitted, to_arrays), run(submitted) {}
  Run run;
};

/// A `RunDescriptor` whose time limit starts at each submission.
struct Descriptor {
  RunDescriptor fixed;
  Timeout timeout;
};
using OptionalDescriptor = std::optional<Descriptor>;

RunDescriptor::Handler to_handler(nb::handle function) {
  if (function.is_none()) return {};
  return [function = hold_callable(function)](const Results& results, const Status& status) {
    with_gil(
        [&] { call(function.get(), nb::make_tuple(to_tensors(results), to_exception(status))); });
  };
}

/// How a run is submitted. The stream is the caller's, or the default for want of one.
struct RunStream {
  Stream stream;
  bool is_given = true;
  bool caller_waits = false;
};

/// `queue` takes the descriptor, the stream if one was given, and the feeds. It may compile or
/// plan, so it runs without the GIL.
template <class Queue>
PythonRun submit(const RunStream& on, nb::handle feed_map, const OptionalDescriptor& given,
                 const std::string& name, const Queue& queue) {
  release_dropped();
  const Feeds feeds = to_tensor_map(feed_map, Sharing::read, &on.stream);
  RunDescriptor descriptor;
  if (given) {
    descriptor = given->fixed;
    descriptor.deadline = deadline_after(given->timeout);
  }
  if (!name.empty()) descriptor.name = name;
  descriptor.caller_waits = on.caller_waits;
  const WithoutGil unlocked;
  return PythonRun(on.is_given ? queue(descriptor, on.stream, feeds) : queue(descriptor, feeds));
}

/// The blocking form of a call that submits a run.
template <auto submit_call, class Self, class... Arguments>
ArrayResults run_and_wait(const Self& self, const RunStream& on, const Arguments&... arguments) {
  return submit_call(self, {on.stream, on.is_given, true}, arguments...).result_or_cancel();
}

Stream default_stream(const Executable& executable) {
  return executable.context().default_stream();
}
Stream default_stream(const Graph& /*graph*/) { return default_context().default_stream(); }

/// Binds a call that takes a stream first, and the same call on the default stream.
template <class Self, class Result, class... Arguments, class... Extra>
void def_with_optional_stream(nb::class_<Self> type, const char* name,
                              Result (*function)(const Self&, const RunStream&, Arguments...),
                              const Extra&... extra) {
  type.def(
      name,
      [function](const Self& self, const Stream& stream, Arguments... arguments) {
        return function(self, {stream}, arguments...);
      },
      "stream"_a, extra...);
  type.def(
      name,
      [function](const Self& self, Arguments... arguments) {
        return function(self, {default_stream(self), false}, arguments...);
      },
      extra...);
}

std::vector<Value> to_values(const Graph& graph, nb::handle targets) {
  if (nb::isinstance<nb::str>(targets)) throw nb::type_error("the targets must be a list");
  std::vector<Value> values;
  for (const nb::handle target : targets) {
    if (nb::isinstance<Value>(target)) {
      values.push_back(nb::cast<Value>(target));
    } else {
      const ValueKey key = to_key(target);
      const WithoutGil unlocked;
      values.push_back(graph.value(key.name()));
    }
  }
  return values;
}

PythonRun run_executable(const Executable& self, const RunStream& on, const FeedMap& feed_map,
                         const OptionalDescriptor& given, const std::string& name) {
  return submit(on, feed_map, given, name,
                [&](const RunDescriptor& descriptor, const auto&... first) {
                  return self.run_async(first..., descriptor);
                });
}

PythonRun run_executable_into(const Executable& self, const RunStream& on, const FeedMap& feed_map,
                              const FeedMap& result_map, const OptionalDescriptor& given,
                              const std::string& name) {
  const Results results = to_tensor_map(result_map, Sharing::write, &on.stream);
  return submit(on, feed_map, given, name,
                [&](const RunDescriptor& descriptor, const auto&... first) {
                  return self.run_async_into(first..., results, descriptor);
                });
}

PythonRun run_graph(const Graph& self, const RunStream& on, const FeedMap& feed_map,
                    const Targets& targets, const std::vector<Node>& operations,
                    const OptionalDescriptor& given, const std::string& name) {
  const std::vector<Value> values = to_values(self, targets);
  return submit(on, feed_map, given, name,
                [&](const RunDescriptor& descriptor, const auto&... first) {
                  return self.run_async(first..., values, operations, descriptor);
                });
}

PythonRun run_graph_into(const Graph& self, const RunStream& on, const FeedMap& feed_map,
                         const FeedMap& result_map, const std::vector<Node>& operations,
                         const OptionalDescriptor& given, const std::string& name) {
  const Results results = to_tensor_map(result_map, Sharing::write, &on.stream);
  return submit(on, feed_map, given, name,
                [&](const RunDescriptor& descriptor, const auto&... first) {
                  return self.run_async_into(first..., results, operations, descriptor);
                });
}

Executable compile(const Graph& self, const Context& context, const Targets& targets,
                   const std::vector<Node>& operations, bool optimize, std::size_t plan_cache_size,
                   Precision precision, bool replay, bool tune) {
  const CompileOptions options{optimize, plan_cache_size, precision, replay, tune};
  const bool named_outputs = targets.is_none() && operations.empty();
  const std::vector<Value> values =
      targets.is_none() ? std::vector<Value>() : to_values(self, targets);
  const WithoutGil unlocked;
  return named_outputs ? self.compile(context, options)
                       : self.compile(context, values, operations, options);
}

PlanSummary prepare(
    const Executable& self,
    const Hinted<"collections.abc.Mapping[typing.Any, collections.abc.Sequence[int]]">& given) {
  std::vector<std::pair<ValueKey, Shape>> shapes;
  if (!given.is_none()) {
    for_each_item(given, [&](const ValueKey& key, nb::handle sizes) {
      if (!nb::try_cast(sizes, shapes.emplace_back(key, Shape()).second)) {
        throw nb::type_error("a shape is a sequence of integers");
      }
    });
  }
  const WithoutGil unlocked;
  return self.prepare(shapes);
}

void bind_run(nb::module_& module) {
  bind_result_names(module);
  nb::class_<Descriptor>(module, "RunDescriptor",
                         "How a run is ordered, watched and stopped. Handlers run on a host "
                         "thread, and the timeout counts from each submission.")
      .def(
          "__init__",
          [](Descriptor* self, const Handler& on_scheduled, const Handler& on_completed,
             Timeout timeout, const OptionalStopToken& stop_token, const SignalValues& waits,
             const SignalValues& signals, const std::string& name) {
            new (self) Descriptor{{.on_scheduled = to_handler(on_scheduled),
                                   .on_completed = to_handler(on_completed),
                                   .stop_token = stop_token.value_or(std::stop_token()),
                                   .waits = waits,
                                   .signals = signals,
                                   .name = name},
                                  timeout};
          },
          nb::kw_only(), "on_scheduled"_a = nb::none(), "on_completed"_a = nb::none(),
          "timeout"_a = nb::none(), "stop_token"_a = nb::none(), "waits"_a = nb::tuple(),
          "signals"_a = nb::tuple(), "name"_a = "");

  nb::class_<PythonRun, AnyFuture>(
      module, "Run",
      nb::sig("class Run(Future[headrace.typing.Results[numpy.typing.NDArray[typing.Any]]])"),
      "A submitted run: a future of its results, as NumPy arrays by name.")
      .def_prop_ro(
          "tensors", [](const PythonRun& self) { return to_tensors(self.run.results()); },
          "The results at once and on their device, to feed later runs with no wait.")
      .def_prop_ro(
          "event", [](const PythonRun& self) { return self.run.event(); },
          "The end of the run in its stream.");
}

void bind_executable(nb::module_& module) {
  Record<PlanSummary::Launch>(module, "Launch", "One kernel of a plan.")
      .field("kernel", &PlanSummary::Launch::kernel)
      .field("node", &PlanSummary::Launch::node)
      .field("flops", &PlanSummary::Launch::flops)
      .field("falls_back", &PlanSummary::Launch::falls_back)
      .field("fused", &PlanSummary::Launch::fused)
      .field("unfused", &PlanSummary::Launch::unfused)
      .field("choice", &PlanSummary::Launch::choice);
  Record<PlanSummary>(module, "PlanSummary", "What a run with given input shapes does.")
      .field("launches", &PlanSummary::launches)
      .field("arena_bytes", &PlanSummary::arena_bytes)
      .field("constant_bytes", &PlanSummary::constant_bytes)
      .field("complete", &PlanSummary::complete);

  nb::class_<Executable> executable(module, "Executable",
                                    "A graph compiled for fixed targets. Runs may overlap.");
  executable.def_prop_ro("context", &Executable::context, nb::rv_policy::copy)
      .def_prop_ro("inputs", &Executable::inputs)
      .def_prop_ro("outputs", &Executable::outputs, nb::rv_policy::copy)
      .def("cached_plans", &Executable::cached_plans)
      .def("prepare", &prepare, "shapes"_a = nb::none(),
           "Plans for these shapes of the inputs now, so that the first such run need not.");
  const auto descriptor = "descriptor"_a = nb::none();
  const auto name = "name"_a = "";
  def_with_optional_stream(executable, "run_async", &run_executable, "feeds"_a, descriptor,
                           nb::kw_only(), name,
                           "Queues a run. Feeds are not copied, so leave them until it ends.");
  def_with_optional_stream(executable, "run_async_into", &run_executable_into, "feeds"_a,
                           "results"_a, descriptor, nb::kw_only(), name,
                           "Queues a run that fills the given results.");
  def_with_optional_stream(
      executable, "run",
      &run_and_wait<run_executable, Executable, FeedMap, OptionalDescriptor, std::string>,
      "feeds"_a, descriptor, nb::kw_only(), name, "Blocks until the run ends.");

  auto graph = nb::borrow<nb::class_<Graph>>(nb::type<Graph>());
  const auto operations = "operations"_a = nb::tuple();
  const CompileOptions defaults;
  graph.def("compile", &compile, "context"_a, "targets"_a = nb::none(), operations, nb::kw_only(),
            "optimize"_a = defaults.optimize, "plan_cache_size"_a = defaults.plan_cache_size,
            "precision"_a = defaults.precision, "replay"_a = defaults.replay,
            "tune"_a = defaults.tune, owns_weights<Executable>,
            "Compiles for the targets and operations, or with neither for the named outputs.");
  def_with_optional_stream(graph, "run_async", &run_graph, "feeds"_a, "targets"_a, operations,
                           descriptor, nb::kw_only(), name,
                           "Queues a run of what the targets and operations need.");
  def_with_optional_stream(graph, "run_async_into", &run_graph_into, "feeds"_a, "results"_a,
                           operations, descriptor, nb::kw_only(), name,
                           "The targets are the keys of the results to fill.");
  def_with_optional_stream(graph, "run",
                           &run_and_wait<run_graph, Graph, FeedMap, Targets, std::vector<Node>,
                                         OptionalDescriptor, std::string>,
                           "feeds"_a, "targets"_a, operations, descriptor, nb::kw_only(), name,
                           "Blocks until the run ends.");
}

}  // namespace

void bind_runs(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision", "The arithmetic that f32 products may use.")
      .value("full", Precision::full)
      .value("tf32", Precision::tf32)
      .value("f16", Precision::f16)
      .value("bf16", Precision::bf16)
      .value("int8", Precision::int8);
  bind_run(module);
  bind_executable(module);
}

}  // namespace headrace::python
