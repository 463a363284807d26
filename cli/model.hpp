#pragma once

#include "commands.hpp"
#include "headrace/graph.hpp"
#include "headrace/onnx_ports.hpp"

namespace headrace::cli {

/// Refuses a list of devices.
Context open_context(const DeviceArguments& arguments);
/// "cpu (Some Processor, 2 threads)". `arguments` must name only that device.
std::string describe_context(const Context& context, const DeviceArguments& arguments);

struct Model {
  std::vector<ValueInfo> inputs;    ///< Also those that no output needs.
  std::vector<ValueInfo> feedable;  ///< Those, and then the inputs that have an initializer.
  Executable executable;
  OnnxPorts ports = {};
};

/// What a run of the graph may be fed.
std::vector<ValueInfo> feedable_inputs(const Graph& graph);

CompileOptions compile_options(const ModelArguments& arguments);
Model load_model(const ModelArguments& arguments, const CompileOptions& options);
inline Model load_model(const ModelArguments& arguments) {
  return load_model(arguments, compile_options(arguments));
}

PlanSummary plan_for(const Executable& executable, const Feeds& feeds);

/// The tensors of the `--input` options.
Feeds read_inputs(const Model& model, const std::vector<std::string>& options);

/// Adds seeded tensors for the inputs that `feeds` lacks, with the shapes of the `--shape` options.
void generate_inputs(const Model& model, const std::vector<std::string>& options,
                     std::uint64_t seed, Feeds& feeds);

}  // namespace headrace::cli
