#include "model.hpp"

#include <fmt/format.h>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "device_list.hpp"
#include "headrace/onnx.hpp"
#include "platform/paths.hpp"
#include "progress.hpp"

namespace headrace::cli {

Context open_context(const DeviceArguments& arguments) {
  if (device_names(arguments).size() > 1)
    reject("--device {}: this command takes one device, not a list", arguments.device);
  return open_contexts(arguments).front();
}

std::string describe_context(const Context& context, const DeviceArguments& arguments) {
  if (context.properties().kind != DeviceKind::cpu) {
    return fmt::format("{} ({})", context.device(), context.properties().name);
  }
  auto threads = static_cast<std::size_t>(context.properties().compute_units);
  if (arguments.threads != 0) threads = std::min(threads, arguments.threads);
  const std::string& label = arguments.device == "auto" ? context.device() : arguments.device;
  return fmt::format("{} ({}, {})", label, context.properties().name, counted(threads, "thread"));
}

CompileOptions compile_options(const ModelArguments& arguments) {
  return {.optimize = !arguments.unoptimized, .precision = arguments.precision};
}

std::vector<ValueInfo> feedable_inputs(const Graph& graph) {
  std::vector<ValueInfo> inputs = graph.inputs();
  for (ValueInfo& input : graph.overridable_inputs()) inputs.push_back(std::move(input));
  return inputs;
}

Model load_model(const ModelArguments& arguments, const CompileOptions& options) {
  const Context context = open_context(arguments);
  const Progress progress("Loading");
  auto [graph, info] =
      load_onnx_model(platform::to_path(arguments.model), {.threads = arguments.threads});
  return {graph.inputs(), feedable_inputs(graph), std::move(graph).compile(context, options),
          std::move(info.ports)};
}

PlanSummary plan_for(const Executable& executable, const Feeds& feeds) {
  std::vector<std::pair<ValueKey, Shape>> shapes;
  for (const auto& [key, tensor] : feeds) shapes.emplace_back(key, tensor.shape());
  return executable.prepare(shapes);
}

}  // namespace headrace::cli
