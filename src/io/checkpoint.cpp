#include "headrace/checkpoint.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "graph/graph_state.hpp"
#include "headrace/npy.hpp"
#include "io/npz.hpp"

namespace headrace {
namespace {

using VariablePointer = std::shared_ptr<detail::Variable>;

struct Chosen {
  std::vector<Value> values;
  std::vector<VariablePointer> variables;
};

Chosen choose(const Graph& graph, const std::vector<Value>& wanted) {
  const detail::GraphState& state = detail::GraphState::of(graph);
  const std::lock_guard lock(state.mutex);
  Chosen chosen;
  std::set<ir::ValueId> seen;
  for (const Value& value : wanted.empty() ? graph.variables() : wanted) {
    if (!seen.insert(state.id(value)).second) continue;
    chosen.values.push_back(value);
    chosen.variables.push_back(state.variable(state.id(value)));
  }
  if (chosen.values.empty()) reject("the graph has no variables");
  return chosen;
}

// A bf16 variable is stored as f32.
Tensor as_stored_for(const detail::Variable& variable, const Tensor& tensor) {
  if (variable.dtype != DType::bf16 || tensor.dtype() != DType::f32) return tensor;
  const std::span<const float> wide = tensor.span<float>();
  std::vector<BFloat16> narrow(wide.size());
  std::ranges::transform(wide, narrow.begin(), [](float value) { return BFloat16(value); });
  return Tensor::from(std::move(narrow), tensor.shape());
}

}  // namespace

void save_variables(const Graph& graph, const std::filesystem::path& path,
                    const std::vector<Value>& variables, Timeout limit) {
  const Chosen chosen = choose(graph, variables);
  // One run reads them all, so no assignment can come between two of them.
  const Context context = default_context();
  const Stream stream = context.create_stream({.non_blocking = true, .name = "save_variables"});
  const Run run = graph.compile(context, chosen.values).run_async(stream, {});
  if (!run.wait_for(limit)) {
    run.cancel();
    fail(ErrorCode::timeout, "{} was not written: runs that assign the variables are still pending",
         path.string());
  }
  const Results& values = run.get();
  std::vector<TensorMap::Entry> named;
  for (const auto& [key, tensor] : values)
    named.emplace_back(chosen.variables[named.size()]->name, tensor);
  save_npz(path, TensorMap(std::move(named)));
}

void load_variables(const Graph& graph, const std::filesystem::path& path,
                    const std::vector<Value>& variables) {
  const Chosen chosen = choose(graph, variables);
  const io::NpzFile file(path);
  std::vector<Tensor> tensors;
  std::string faults;
  bool only_missing = true;
  for (const VariablePointer& variable : chosen.variables) {
    if (!file.contains(variable->name)) {
      faults += fmt::format("\n  - \"{}\" is missing", variable->name);
      continue;
    }
    const Tensor& tensor =
        tensors.emplace_back(as_stored_for(*variable, file.read(variable->name)));
    if (tensor.dtype() == variable->dtype && tensor.shape() == variable->shape) continue;
    only_missing = false;
    faults += fmt::format("\n  - \"{}\" is {} {}, but the variable is {} {}", variable->name,
                          to_string(tensor.dtype()), to_string(tensor.shape()),
                          to_string(variable->dtype), to_string(variable->shape));
  }
  if (!faults.empty()) {
    fail(only_missing ? ErrorCode::not_found : ErrorCode::invalid_argument,
         "{} does not fit the graph, so no variable has changed:{}", path.string(), faults);
  }
  detail::write_together(chosen.variables, std::move(tensors));
}

}  // namespace headrace
