// The part of `InferenceSession` that every call goes through.

#include "base/fail.hpp"
#include "base/text.hpp"
#include "future.hpp"
#include "graphs.hpp"
#include "request_streams.hpp"
#include "runtime/job.hpp"

namespace headrace::python {
namespace {

using OutputNames = Hinted<"collections.abc.Sequence[str]">;
using InputFeed = Hinted<"collections.abc.Mapping[str, headrace.typing.TensorLike | None]">;
using RunOptions = Hinted<"headrace.session.RunOptions">;
using Arrays = Hinted<"list[numpy.typing.NDArray[typing.Any]]">;

nb::list arrays_at(const Results& results, const std::vector<std::size_t>& positions) {
  nb::list arrays;
  for (const std::size_t position : positions) {
    arrays.append(to_array(results.begin()[position].second));
  }
  return arrays;
}

RunDescriptor descriptor_of(nb::handle options) {
  if (options.is_none()) return {};
  return {.stop_token = nb::cast<std::stop_token>(options.attr("_stop_token")),
          .name = nb::cast<std::string>(options.attr("logid"))};
}

class Session {
 public:
  Session(const ModelSource& model, const Context& context, bool optimize)
      : Session(load_model(model, {.threads = worker_count(context)}), context, optimize) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    const WithoutGil unlocked;
    const Executable last = std::move(executable_);
  }

  std::vector<ValueInfo> inputs() const {
    return {feedable_.begin(), feedable_.begin() + required_};
  }
  std::vector<ValueInfo> overridable_inputs() const {
    return {feedable_.begin() + required_, feedable_.end()};
  }
  const Executable& executable() const { return executable_; }

  Arrays run(const OutputNames& names, const InputFeed& feed, const RunOptions& options) const {
    const std::vector<std::size_t> positions = positions_of(names);
    // Calls from several threads overlap.
    const Stream stream = executable_.context().per_thread_stream();
    const Feeds feeds = feeds_of(feed, stream);
    RunDescriptor descriptor = descriptor_of(options);
    descriptor.caller_waits = true;
    Run run;
    try {
      // Giving up the GIL once, for both steps, matters when other threads want it.
      wait_interruptibly([&](Timeout slice) {
        if (!run.valid()) run = executable_.run_async(stream, feeds, descriptor);
        return run.wait_for(slice);
      });
    } catch (...) {
      if (run.valid()) run.cancel();
      throw;
    }
    return nb::object(arrays_at(run.get(), positions));
  }

  FutureOf<Arrays> submit(const OutputNames& names, const InputFeed& feed,
                          const RunOptions& options) {
    const auto convert = [positions = positions_of(names)](const Results& results) {
      return arrays_at(results, positions);
    };
    const Feeds feeds = feeds_of(feed, background_.intake());
    const Stream stream = background_.for_request(feeds);
    const RunDescriptor descriptor = descriptor_of(options);
    const WithoutGil unlocked;
    return AnyFuture(executable_.run_async(stream, feeds, descriptor), convert);
  }

 private:
  Session(Graph graph, const Context& context, bool optimize)
      : feedable_(graph.inputs()),
        required_(std::ssize(feedable_)),
        executable_([&] {
          std::ranges::move(graph.overridable_inputs(), std::back_inserter(feedable_));
          const WithoutGil unlocked;
          return std::move(graph).compile(context, {.optimize = optimize});
        }()),
        background_(context) {
    for (const ValueInfo& input : feedable_) input_types_.emplace(input.name, input.dtype);
    for (std::size_t index = 0; index < executable_.outputs().size(); ++index)
      output_positions_.emplace(executable_.outputs()[index].name, index);
  }

  std::vector<std::size_t> positions_of(nb::handle names) const {
    const std::vector<ValueInfo>& outputs = executable_.outputs();
    if (nb::isinstance<nb::str>(names)) throw nb::type_error("output_names must be a list or None");
    std::vector<std::size_t> positions;
    if (!names.is_none()) {
      for (const nb::handle each : names) {
        const ValueKey key = to_key(each);
        const auto found = output_positions_.find(key.name());
        if (found == output_positions_.end()) {
          reject("\"{}\" is not an output of this model, whose outputs are: {}", key.name(),
                 quoted_list(outputs, [](const ValueInfo& output) { return output.name; }));
        }
        positions.push_back(found->second);
      }
    }
    if (positions.empty()) {
      for (std::size_t index = 0; index < outputs.size(); ++index) positions.push_back(index);
    }
    return positions;
  }

  Feeds feeds_of(nb::handle feed, const Stream& stream) const {
    return to_tensor_map(feed, Sharing::read, &stream, input_types_);
  }

  std::vector<ValueInfo> feedable_;  // The inputs that a run needs come first.
  std::ptrdiff_t required_;
  Executable executable_;
  RequestStreams background_;
  InputTypes input_types_;
  std::unordered_map<std::string, std::size_t> output_positions_;
};

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<Session>(module, "Session",
                      "The inner part of InferenceSession, and not for other use.")
      .def(nb::init<const ModelSource&, const Context&, bool>(), "model"_a, "context"_a,
           "optimize"_a)
      .def_prop_ro("inputs", &Session::inputs)
      .def_prop_ro("overridable_inputs", &Session::overridable_inputs)
      .def_prop_ro("executable", &Session::executable, nb::rv_policy::copy)
      .def("run", &Session::run, "output_names"_a.none(), "input_feed"_a,
           "run_options"_a = nb::none(),
           "Runs the model, and gives the outputs of those names; for None, all of them.")
      .def("submit", &Session::submit, "output_names"_a.none(), "input_feed"_a,
           "run_options"_a = nb::none(), "As run, but gives a future at once.");
}

}  // namespace headrace::python
