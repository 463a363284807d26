#include "model.hpp"

#include <fmt/core.h>

#include "headrace/onnx.hpp"
#include "progress.hpp"

namespace headrace::cli {

Context open_context(const DeviceArguments& arguments) {
  // Graphs run only on the CPU, so that is the best device for them.
  return Context(arguments.device == "auto" ? "cpu" : arguments.device,
                 {.threads = arguments.threads});
}

std::string describe_context(const Context& context, const DeviceArguments& arguments) {
  auto threads = static_cast<std::size_t>(context.properties().compute_units);
  if (arguments.threads != 0) threads = std::min(threads, arguments.threads);
  return fmt::format("{} ({}, {} thread{})", context.device(), context.properties().name, threads,
                     threads == 1 ? "" : "s");
}

Model load_model(const ModelArguments& arguments) {
  const Context context = open_context(arguments);
  const Progress progress("Loading");
  Graph graph = load_onnx(arguments.model);
  std::vector<ValueInfo> inputs = graph.inputs();
  return {std::move(inputs),
          std::move(graph).compile(context, {.optimize = !arguments.unoptimized})};
}

}  // namespace headrace::cli
