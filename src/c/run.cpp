#include "c/calls.hpp"
#include "c/graph.hpp"

using namespace headrace;
using namespace headrace::c;

namespace {

CompileOptions compile_options_of(const hr_compile_options* options) {
  const hr_compile_options given = options_of(options);
  CompileOptions known{.optimize = given.no_optimize == 0,
                       .precision = to_precision(given.precision),
                       .replay = given.no_replay == 0,
                       .tune = given.no_tune == 0};
  set_if_given(known.plan_cache_size, given.plan_cache_size);
  return known;
}

struct RunTargets {
  explicit RunTargets(const hr_targets* targets) {
    const hr_targets given = options_of(required(targets, "the struct of targets"));
    values = get_all(given.values, given.value_count, "values");
    assignments = get_all(given.assignments, given.assignment_count, "assignments");
  }

  std::vector<Value> values;
  std::vector<Node> assignments;
};

TensorMap map_of(const hr_binding* bindings, std::size_t count) {
  std::vector<TensorMap::Entry> entries;
  for (const hr_binding& binding : span_of(bindings, count, "an array of bindings")) {
    if ((binding.name == nullptr) == (binding.value == nullptr)) {
      refuse("binding {} must have either a name or a value", entries.size());
    }
    entries.emplace_back(binding.name != nullptr ? ValueKey(binding.name) : get(binding.value),
                         get(binding.tensor));
  }
  return TensorMap(std::move(entries));
}

RunDescriptor::Handler handler_of(hr_run_handler handler, void* user) {
  if (handler == nullptr) return {};
  return [handler, user](const Results& results, const Status& status) {
    handler(user, lend<hr_results>(share(results)).get(),
            Owned<hr_status>(make_status(status)).get());
  };
}

RunDescriptor descriptor_of(const hr_run_options* options) {
  const hr_run_options given = options_of(options);
  RunDescriptor descriptor{.on_scheduled = handler_of(given.on_scheduled, given.user),
                           .on_completed = handler_of(given.on_completed, given.user),
                           .wait_until_completed = given.wait_until_completed != 0,
                           .deadline = deadline_of(given.deadline_ns),
                           .stop_token = stop_token_of(given.stop_token),
                           .name = string_or_empty(given.name),
                           .caller_waits = given.caller_waits != 0};
  for (const hr_signal_point& point : span_of(given.waits, given.wait_count, "waits"))
    descriptor.wait_for(get(point.signal), point.value);
  for (const hr_signal_point& point : span_of(given.signals, given.signal_count, "signals"))
    descriptor.signal(get(point.signal), point.value);
  return descriptor;
}

/// Calls `run` with the stream, or with no argument, which picks the forms for the default stream.
template <class Function>
auto on_stream(hr_stream* stream, Function run) {
  return stream != nullptr ? run(get(stream)) : run();
}

Run run_of(hr_future* run) { return future_as<Run>(run, "a run"); }

}  // namespace

hr_status* hr_graph_compile(hr_graph* graph, hr_context* context, const hr_targets* targets,
                            const hr_compile_options* options, hr_executable** executable) {
  return give(__func__, executable, [&] {
    const Graph source = get(graph);
    if (targets == nullptr) return source.compile(get(context), compile_options_of(options));
    const RunTargets wanted(targets);
    return source.compile(get(context), wanted.values, wanted.assignments,
                          compile_options_of(options));
  });
}

hr_status* hr_executable_load_onnx(const char* path, hr_context* context,
                                   const hr_onnx_options* load_options,
                                   const hr_compile_options* compile_options,
                                   hr_executable** executable) {
  return give(__func__, executable, [&] {
    const Context device = get(context);
    const CompileOptions options = compile_options_of(compile_options);
    return load_onnx(path_of(path), onnx_options_of(load_options)).compile(device, options);
  });
}

hr_status* hr_executable_inputs(hr_executable* executable, hr_ports** inputs) {
  return give(__func__, inputs, [&] { return ports_of(get(executable).inputs()); });
}

hr_status* hr_executable_outputs(hr_executable* executable, hr_ports** outputs) {
  return give(__func__, outputs, [&] { return ports_of(get(executable).outputs()); });
}

hr_status* hr_executable_prepare(hr_executable* executable, const hr_input_shape* shapes,
                                 size_t count) {
  return call(__func__, [&] {
    const Executable model = get(executable);
    std::vector<std::pair<ValueKey, Shape>> inputs;
    for (const hr_input_shape& input : span_of(shapes, count, "the array of shapes")) {
      inputs.emplace_back(string_of(input.name, "an input's name"),
                          shape_of(input.sizes, input.rank));
    }
    model.prepare(inputs);
  });
}

hr_status* hr_executable_run_async(hr_executable* executable, hr_stream* stream,
                                   const hr_binding* feeds, size_t feed_count,
                                   const hr_run_options* options, hr_future** run) {
  return give(__func__, run, [&] {
    return on_stream(stream, [&](const auto&... on) {
      return get(executable).run_async(on..., map_of(feeds, feed_count), descriptor_of(options));
    });
  });
}

hr_status* hr_executable_run_async_into(hr_executable* executable, hr_stream* stream,
                                        const hr_binding* feeds, size_t feed_count,
                                        const hr_binding* outputs, size_t output_count,
                                        const hr_run_options* options, hr_future** run) {
  return give(__func__, run, [&] {
    return on_stream(stream, [&](const auto&... on) {
      return get(executable)
          .run_async_into(on..., map_of(feeds, feed_count), map_of(outputs, output_count),
                          descriptor_of(options));
    });
  });
}

hr_status* hr_executable_run(hr_executable* executable, hr_stream* stream, const hr_binding* feeds,
                             size_t feed_count, const hr_run_options* options,
                             hr_results** results) {
  return give(__func__, results, [&] {
    return share(on_stream(stream, [&](const auto&... on) {
      return get(executable).run(on..., map_of(feeds, feed_count), descriptor_of(options));
    }));
  });
}

hr_status* hr_graph_run_async(hr_graph* graph, hr_stream* stream, const hr_binding* feeds,
                              size_t feed_count, const hr_targets* targets,
                              const hr_run_options* options, hr_future** run) {
  return give(__func__, run, [&] {
    const Graph source = get(graph);
    const RunTargets wanted(targets);
    return on_stream(stream, [&](const auto&... on) {
      return source.run_async(on..., map_of(feeds, feed_count), wanted.values, wanted.assignments,
                              descriptor_of(options));
    });
  });
}

hr_status* hr_graph_run_async_into(hr_graph* graph, hr_stream* stream, const hr_binding* feeds,
                                   size_t feed_count, const hr_binding* outputs,
                                   size_t output_count, hr_assignment* const* assignments,
                                   size_t assignment_count, const hr_run_options* options,
                                   hr_future** run) {
  return give(__func__, run, [&] {
    return on_stream(stream, [&](const auto&... on) {
      return get(graph).run_async_into(
          on..., map_of(feeds, feed_count), map_of(outputs, output_count),
          get_all(assignments, assignment_count, "the array of assignments"),
          descriptor_of(options));
    });
  });
}

hr_status* hr_graph_run(hr_graph* graph, hr_stream* stream, const hr_binding* feeds,
                        size_t feed_count, const hr_targets* targets, const hr_run_options* options,
                        hr_results** results) {
  return give(__func__, results, [&] {
    const Graph source = get(graph);
    const RunTargets wanted(targets);
    return share(on_stream(stream, [&](const auto&... on) {
      return source.run(on..., map_of(feeds, feed_count), wanted.values, wanted.assignments,
                        descriptor_of(options));
    }));
  });
}

hr_status* hr_run_results(hr_future* run, hr_results** results) {
  return give(__func__, results, [&] { return share(run_of(run).results()); });
}

hr_status* hr_run_event(hr_future* run, hr_event** event) {
  return give(__func__, event, [&] { return run_of(run).event(); });
}

hr_status* hr_results_count(hr_results* results, size_t* count) {
  return give(__func__, count, [&] { return get(results)->size(); });
}

hr_status* hr_results_at(hr_results* results, size_t index, hr_tensor** tensor) {
  return give(__func__, tensor, [&] { return element_at(*get(results), index).second; });
}

hr_status* hr_results_find(hr_results* results, const char* name, hr_tensor** tensor) {
  return give(__func__, tensor, [&] { return get(results)->at(string_of(name, "the name")); });
}
