// Building, loading and describing graphs.

#include "graphs.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "executor/feeds.hpp"
#include "graph/graph_state.hpp"
#include "headrace/onnx.hpp"
#include "interpreter.hpp"
#include "tensor_maps.hpp"

namespace headrace::python {
namespace {

using WeightChoice =
    Hinted<"bool | collections.abc.Collection[str] | collections.abc.Callable[[ValueInfo], bool]">;

Graph load_with_variables(const ModelSource& model, std::size_t threads,
                          const WeightChoice& choice) {
  OnnxOptions options{.threads = threads};
  std::set<std::string> unmet;
  if (choice.is(nb::bool_(true))) {
    options.is_variable = [](const ValueInfo&) { return true; };
  } else if (PyCallable_Check(choice.ptr()) != 0) {
    options.is_variable = [&](const ValueInfo& weight) {
      return with_gil(
          [&] { return static_cast<bool>(nb::bool_(call(choice, nb::make_tuple(weight)))); });
    };
  } else if (!choice.is(nb::bool_(false))) {
    if (nb::isinstance<nb::str>(choice)) throw nb::type_error("variables must be a list of names");
    for (const nb::handle name : choice) unmet.insert(to_key(name).name());
    options.is_variable = [&](const ValueInfo& weight) { return unmet.erase(weight.name) != 0; };
  }
  Graph graph = load_model(model, options).graph;
  if (!unmet.empty()) {
    fail(ErrorCode::not_found, "the model has no weight that can be a variable and is named {}",
         quoted_list(unmet, std::identity()));
  }
  return graph;
}

void bind_onnx(nb::module_& module) {
  Record<ModelMetadata>(module, "ModelMetadata", "What a model's maker has written about it.")
      .text("producer_name", &ModelMetadata::producer_name)
      .text("producer_version", &ModelMetadata::producer_version)
      .text("domain", &ModelMetadata::domain)
      .text("description", &ModelMetadata::description)
      .text("graph_name", &ModelMetadata::graph_name)
      .text("graph_description", &ModelMetadata::graph_description)
      .field("version", &ModelMetadata::version)
      ->def_prop_ro(
          "properties", [](const ModelMetadata& self) -> Hinted<"dict[str, str]"> {
            nb::dict properties;
            for (const auto& [key, value] : self.properties)
              properties[to_text(key)] = to_text(value);
            return nb::object(properties);
          });
  Record<OnnxPort>(module, "OnnxPort", "An input or output of any of ONNX's types.")
      .field("name", &OnnxPort::name)
      .field("shape", &OnnxPort::shape)
      ->def_prop_ro("type", [](const OnnxPort& self) { return to_string(self.type); });
  Record<ModelInfo>(module, "ModelInfo",
                    "What a model declares, and all that keeps it from loading.")
      .field("producer", &ModelInfo::producer)
      .field("opset", &ModelInfo::opset)
      .field("opsets", &ModelInfo::opsets)
      .field("inputs", &ModelInfo::inputs)
      .field("outputs", &ModelInfo::outputs)
      .field("operators", &ModelInfo::operators)
      .field("weight_bytes", &ModelInfo::weight_bytes)
      .field("unsupported", &ModelInfo::unsupported)
      .field("metadata", &ModelInfo::metadata)
      .field("external_files", &ModelInfo::external_files)
      ->def_prop_ro("input_ports", [](const ModelInfo& self) { return self.ports.inputs(); })
      .def_prop_ro("output_ports", [](const ModelInfo& self) { return self.ports.outputs(); });
  module.def(
      "load_onnx", &load_with_variables, "model"_a, nb::kw_only(), "threads"_a = 0,
      "variables"_a = false, owns_weights<Graph>,
      "Reads an ONNX model from a path, with its external data, or from its bytes. The weights "
      "that become variables are none, all, those named, or those that a function accepts.");
  module.def(
      "inspect_onnx", [](const std::filesystem::path& path) { return inspect_onnx(path); },
      "path"_a, nb::call_guard<WithoutGil>(), "Describes a model, also one that cannot be run.");
  module.def(
      "onnx_operators", [] { return onnx_operators(); }, "The ONNX operators that can be loaded.");
}

}  // namespace

OnnxModel load_model(nb::handle source, const OnnxOptions& options) {
  if (PyObject_CheckBuffer(source.ptr()) != 0) {
    Py_buffer view;
    if (PyObject_GetBuffer(source.ptr(), &view, PyBUF_SIMPLE) != 0) throw nb::python_error();
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
    const WithoutGil unlocked;
    return load_onnx_model(std::span(static_cast<const std::byte*>(view.buf), view.len), options);
  }
  std::filesystem::path path;
  if (!nb::try_cast(source, path)) {
    throw nb::type_error("a model is given by its path or its bytes, such as SerializeToString()");
  }
  const WithoutGil unlocked;
  return load_onnx_model(path, options);
}

void bind_graphs(nb::module_& module) {
  // The holder of a graph's lock may be calling a function of the application's.
  constexpr nb::call_guard<WithoutGil> without_gil;
  Record<ValueInfo>(module, "ValueInfo",
                    "An input or output. The shape is None if the rank is unknown.")
      .field("name", &ValueInfo::name)
      .field("dtype", &ValueInfo::dtype)
      .field("shape", &ValueInfo::shape);

  nb::class_<Graph> graph(module, "Graph",
                          "A tensor computation. The functions of headrace.ops add its nodes.");
  nb::class_<Value> value(module, "Value", "A symbolic tensor: what a node gives when it runs.");
  compare_by_identity<Value>(
      value, [](const Value& self) -> std::size_t { return detail::GraphState::of(self).id(self); })
      .def_prop_ro("graph", &Value::graph)
      .def_prop_ro("name", &Value::name, without_gil)
      .def_prop_ro("dtype", &Value::dtype, without_gil)
      .def_prop_ro("shape", &Value::shape, without_gil,
                   "None if even the rank is unknown before the run.")
      .def("named", &Value::named, without_gil, "name"_a,
           "Names the value and its node, and returns it.")
      .def(
          "__repr__",
          [](const Value& self) {
            return fmt::format("<Value \"{}\" {}>", self.name(),
                               detail::describe(ValueInfo{{}, self.dtype(), self.shape()}));
          },
          without_gil);
  nb::class_<Node>(module, "Node", "An assignment, which runs only when it is a target.")
      .def_prop_ro("name", &Node::name, without_gil);

  const auto host_tensor = [](const TensorLike& data) {
    return to_host(to_tensor(data, Sharing::read));
  };
  graph.def(nb::init<>(), owns_weights<Graph>)
      .def(
          "placeholder",
          [](Graph& self, const std::string& name, const DTypeLike& type,
             const std::optional<SymbolicShape>& shape) {
            const DType dtype = to_dtype(type);
            const WithoutGil unlocked;
            return shape ? self.placeholder(name, dtype, *shape) : self.placeholder(name, dtype);
          },
          "name"_a, "dtype"_a, "shape"_a = nb::none(),
          "An input. A size is a number, a name or None; with no shape, any rank will do.")
      .def(
          "constant",
          [=](Graph& self, const TensorLike& data) {
            const Tensor tensor = host_tensor(data);
            const WithoutGil unlocked;
            return self.constant(tensor);
          },
          "data"_a, "A copy of the data.")
      .def(
          "variable",
          [=](Graph& self, const std::string& name, const TensorLike& initial) {
            const Tensor tensor = host_tensor(initial);
            const WithoutGil unlocked;
            return self.variable(name, tensor);
          },
          "name"_a, "initial"_a, "State that lasts from run to run.")
      .def("assign", &Graph::assign, without_gil, "variable"_a, "value"_a,
           "As a target, gives the variable a new value at the end of a successful run.")
      .def("output", &Graph::output, without_gil, "name"_a, "value"_a, "Adds a named output.")
      .def_prop_ro("inputs", &Graph::inputs, without_gil)
      .def_prop_ro("overridable_inputs", &Graph::overridable_inputs, without_gil,
                   "A model's inputs that have an initializer. A run may feed them.")
      .def_prop_ro("variables", &Graph::variables, without_gil)
      .def_prop_ro("outputs", &Graph::outputs, without_gil)
      .def(
          "value", [](const Graph& self, const std::string& name) { return self.value(name); },
          without_gil, "name"_a)
      .def("read_variable", &Graph::read_variable, "variable"_a, without_gil,
           "A copy of its value after the runs submitted so far. It returns at once.")
      .def(
          "write_variable",
          [=](const Graph& self, const Value& variable, const TensorLike& data) {
            const Tensor tensor = host_tensor(data);
            const WithoutGil unlocked;
            self.write_variable(variable, tensor);
          },
          "variable"_a, "data"_a, "Gives it a copy of the data, for runs submitted from now on.");
  bind_onnx(module);
}

}  // namespace headrace::python
