// The part of `InferenceSession` that every call goes through.

#include <nanobind/stl/map.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "executor/entropy.hpp"
#include "future.hpp"
#include "graphs.hpp"
#include "onnx_values.hpp"
#include "request_streams.hpp"
#include "runtime/access.hpp"
#include "tensor_maps.hpp"

namespace headrace::python {
namespace {

using OutputNames = Hinted<"collections.abc.Sequence[str]">;
using InputFeed = Hinted<"collections.abc.Mapping[str, typing.Any]">;
using RunOptions = Hinted<"headrace.onnxruntime.RunOptions">;
using Outputs = Hinted<"list[typing.Any]">;
using Positions = std::vector<std::size_t>;
using FixedSizes = std::map<std::string, std::int64_t>;

/// Unless `as_arrays`, a plain tensor stays a `Tensor`, and on its device.
nb::list outputs_at(const OnnxPorts& ports, const Positions& positions, const Results& results,
                    const OnnxFeeds& feeds, bool as_arrays) {
  // Each port is at least one result, and a plain one is exactly one.
  const bool aligned = results.size() == ports.outputs().size();
  nb::list outputs;
  for (const std::size_t position : positions) {
    const OnnxPort& port = ports.outputs()[position];
    if (port.type.is_plain()) {
      const Tensor& tensor = aligned ? results.begin()[position].second : results.at(port.name);
      outputs.append(as_arrays ? nb::object(to_array(tensor)) : nb::cast(tensor));
    } else {
      outputs.append(from_onnx_value(ports.decode(port, results, feeds)));
    }
  }
  return outputs;
}

RunDescriptor descriptor_of(nb::handle options) {
  if (options.is_none()) return {};
  return {.stop_token = nb::cast<std::stop_token>(options.attr("_stop_token")),
          .name = nb::cast<std::string>(options.attr("logid"))};
}

class Session {
 public:
  Session(OnnxModel model, const Context& context, const CompileOptions& options,
          std::optional<Stream> stream)
      : info_(std::make_shared<ModelInfo>(std::move(model.info))),
        overridable_(model.graph.overridable_inputs()),
        executable_([&] {
          const WithoutGil unlocked;
          return std::move(model.graph).compile(context, options);
        }()),
        stream_(std::move(stream)),
        background_(context) {
    for (const ValueInfo& input : overridable_) input_types_.emplace(input.name, input.dtype);
    for (const OnnxPort& input : ports().inputs()) {
      if (input.type.is_plain()) {
        input_types_.emplace(input.name, *input.type.dtype);
      } else {
        encoded_inputs_.push_back(&input);
      }
    }
    for (std::size_t index = 0; index < ports().outputs().size(); ++index)
      output_positions_.emplace(ports().outputs()[index].name, index);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    const WithoutGil unlocked;
    const Executable last = std::move(executable_);
  }

  const ModelInfo& info() const { return *info_; }
  const std::vector<ValueInfo>& overridable_inputs() const { return overridable_; }
  const Executable& executable() const { return executable_; }

  Outputs run(const OutputNames& names, const InputFeed& feed, const RunOptions& options) const {
    return run_into(names, feed, InputFeed(nb::none()), options);
  }

  Outputs run_into(const OutputNames& names, const InputFeed& feed, const InputFeed& targets,
                   const RunOptions& options) const {
    const Positions positions = positions_of(names);
    // Calls from several threads overlap.
    const Stream stream = stream_ ? *stream_ : executable_.context().per_thread_stream();
    const OnnxFeeds feeds = feeds_of(feed, stream);
    const bool as_arrays = targets.is_none();
    const Results filled = as_arrays ? Results() : to_tensor_map(targets, Sharing::write, &stream);
    RunDescriptor descriptor = descriptor_of(options);
    descriptor.caller_waits = true;
    Run run;
    try {
      // Giving up the GIL once, for both steps, matters when other threads want it.
      wait_interruptibly([&](Timeout slice) {
        if (!run.valid()) {
          run = as_arrays ? executable_.run_async(stream, feeds.tensors, descriptor)
                          : executable_.run_async_into(stream, feeds.tensors, filled, descriptor);
        }
        return run.wait_for(slice);
      });
    } catch (...) {
      if (run.valid()) {
        run.cancel();
        // Nothing keeps memory that is bound by its address alive once the caller has gone on.
        const WithoutGil unlocked;
        if (!as_arrays) run.wait();
      }
      throw;
    }
    return nb::object(outputs_at(ports(), positions, run.get(), feeds, as_arrays));
  }

  FutureOf<Outputs> submit(const OutputNames& names, const InputFeed& feed,
                           const RunOptions& options) {
    OnnxFeeds feeds = feeds_of(feed, stream_ ? *stream_ : background_.intake());
    const auto convert = [info = info_, positions = positions_of(names),
                          strings =
                              OnnxFeeds{{}, std::move(feeds.new_strings)}](const Results& results) {
      return outputs_at(info->ports, positions, results, strings, true);
    };
    const Stream stream = stream_ ? *stream_ : background_.for_request(feeds.tensors);
    const RunDescriptor descriptor = descriptor_of(options);
    const WithoutGil unlocked;
    return AnyFuture(executable_.run_async(stream, feeds.tensors, descriptor), convert);
  }

 private:
  const OnnxPorts& ports() const { return info_->ports; }

  Positions positions_of(nb::handle names) const {
    const std::vector<OnnxPort>& outputs = ports().outputs();
    if (nb::isinstance<nb::str>(names)) throw nb::type_error("output_names must be a list or None");
    Positions positions;
    if (!names.is_none()) {
      for (const nb::handle each : names) {
        const ValueKey key = to_key(each);
        const auto found = output_positions_.find(key.name());
        if (found == output_positions_.end()) {
          reject("\"{}\" is not an output of this model, whose outputs are: {}", key.name(),
                 quoted_list(outputs, [](const OnnxPort& output) { return output.name; }));
        }
        positions.push_back(found->second);
      }
    }
    if (positions.empty()) {
      for (std::size_t index = 0; index < outputs.size(); ++index) positions.push_back(index);
    }
    return positions;
  }

  OnnxFeeds feeds_of(nb::handle feed, const Stream& stream) const {
    if (encoded_inputs_.empty())
      return {to_tensor_map(feed, Sharing::read, &stream, input_types_), {}};
    const nb::dict plain = copy_of_mapping(feed);
    OnnxValues values;
    for (const OnnxPort* const input : encoded_inputs_) {
      const nb::object given = plain.attr("pop")(input->name, nb::none());
      try {
        if (!given.is_none()) values[input->name] = to_onnx_value(given, input->type, stream);
      } catch (const Error& error) {
        fail(error.code(), "input \"{}\": {}", input->name, error.what());
      }
    }
    for (const auto& [key, tensor] : to_tensor_map(plain, Sharing::read, &stream, input_types_))
      values[key.name()] = tensor;
    const WithoutGil unlocked;
    return ports().encode(values);
  }

  std::shared_ptr<const ModelInfo> info_;
  std::vector<ValueInfo> overridable_;
  Executable executable_;
  std::optional<Stream> stream_;  // The application's own, for all runs.
  RequestStreams background_;
  InputTypes input_types_;
  std::vector<const OnnxPort*> encoded_inputs_;
  std::unordered_map<std::string, std::size_t> output_positions_;
};

void open_session(Session* self, const ModelSource& model, const Context& context, bool optimize,
                  Precision precision, std::optional<Stream> stream, const FixedSizes& named_sizes,
                  const FixedSizes& denoted_sizes, const std::map<std::string, Tensor>& weights) {
  const OnnxOptions options{.threads = worker_count(context),
                            .named_sizes = named_sizes,
                            .denoted_sizes = denoted_sizes,
                            .weights = weights};
  new (self) Session(load_model(model, options), context,
                     {.optimize = optimize, .precision = precision}, std::move(stream));
}

}  // namespace

void bind_session(nb::module_& module) {
  const auto names = "output_names"_a.none();
  const auto options = "run_options"_a.none();
  nb::class_<Session>(module, "Session",
                      "The inner part of InferenceSession, and not for other use.")
      .def("__init__", &open_session, "model"_a, "context"_a, nb::kw_only(), "optimize"_a,
           "precision"_a, "stream"_a.none(), "named_sizes"_a, "denoted_sizes"_a, "weights"_a)
      .def_prop_ro("info", &Session::info)
      .def_prop_ro("overridable_inputs", &Session::overridable_inputs, nb::rv_policy::copy)
      .def_prop_ro("executable", &Session::executable, nb::rv_policy::copy)
      .def("run", &Session::run, names, "input_feed"_a, options,
           "Runs the model, and gives the outputs of those names; for None, all of them.")
      .def("run_into", &Session::run_into, names, "input_feed"_a, "targets"_a, options,
           "As run, but it fills the targets, and gives a Tensor where run gives an array.")
      .def("submit", &Session::submit, names, "input_feed"_a, options,
           "As run, but gives a future at once.");
  module.def("restart_entropy", &detail::restart_entropy, "seed"_a,
             "The inner part of onnxruntime.set_seed, and not for other use.");
}

}  // namespace headrace::python
