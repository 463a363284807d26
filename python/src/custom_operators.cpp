// The application's own operators, and ONNX's by name.

#include <nanobind/stl/map.h>
#include <nanobind/stl/variant.h>

#include "arrays.hpp"
#include "base/dispatch.hpp"
#include "base/fail.hpp"
#include "headrace/custom_operator.hpp"
#include "headrace/onnx.hpp"
#include "operands.hpp"

namespace headrace::python {
namespace {

using Values = std::vector<Value>;
using Compute = Hinted<"collections.abc.Callable[..., headrace.typing.TensorLike]">;
using ShapeRule = Hinted<"collections.abc.Callable[..., collections.abc.Sequence[int]]">;
using Import = Hinted<"collections.abc.Callable[[OnnxNode], collections.abc.Sequence[Value]]">;
using Attributes = Hinted<"collections.abc.Mapping[str, typing.Any]">;

// The function gets copies, since it may keep them, as a traceback does, after the run has ended.
void compute(nb::handle function, const std::vector<DType>& input_types, DType dtype,
             const CustomTile& tile) {
  nb::list arrays;
  for (std::size_t index = 0; index < input_types.size(); ++index) {
    arrays.append(to_array(dispatch(input_types[index], [&]<class T>(std::type_identity<T>) {
      return Tensor::from(tile.input<T>(index), tile.input_shape(index));
    })));
  }
  const Tensor result =
      to_host(to_tensor(call(function, nb::tuple(arrays)), Sharing::read, nullptr, dtype));
  if (result.dtype() != dtype || result.shape() != tile.output_shape()) {
    reject("the function must return {} {}, but returned {} {}", to_string(dtype),
           to_string(tile.output_shape()), to_string(result.dtype()), to_string(result.shape()));
  }
  dispatch(dtype, [&]<class T>(std::type_identity<T>) {
    std::ranges::copy(result.span<T>(), tile.output<T>().begin());
  });
}

Value add_custom(const std::string& name, const Compute& function, const Values& inputs,
                 const DTypeLike& type, const ShapeRule& shape, std::optional<std::size_t> rank) {
  const Held held = hold_callable(function);
  std::optional<DType> dtype;
  if (!type.is_none()) dtype = to_dtype(type);
  CustomOperator op{.name = name, .rank = rank};
  if (!shape.is_none()) {
    op.shape = [rule = hold_callable(shape)](const std::vector<Shape>& shapes) {
      return with_gil([&] {
        return returned<Shape>(call(rule.get(), nb::tuple(nb::cast(shapes))),
                               "a shape rule must return a sequence of integers");
      });
    };
  }

  const WithoutGil unlocked;
  if (inputs.empty()) reject("{}: it needs at least one input", name);
  if (!op.shape) {
    op.shape = [](const std::vector<Shape>& shapes) { return shapes.front(); };
    if (const auto sizes = inputs.front().shape(); sizes && !rank) op.rank = sizes->size();
  }
  std::vector<DType> input_types(inputs.size());
  std::ranges::transform(inputs, input_types.begin(), &Value::dtype);
  op.dtype = dtype.value_or(input_types.front());
  op.compute = [held, input_types, dtype = op.dtype](const CustomTile& tile) {
    with_gil([&] { compute(held.get(), input_types, dtype, tile); });
  };
  return custom(op, inputs);
}

OnnxAttribute to_attribute(const std::string& name, nb::handle value) {
  if (nb::hasattr(value, "__dlpack__")) return to_host(to_tensor(value, Sharing::read));
  // A scalar of NumPy's, whose type would otherwise be guessed.
  const nb::object plain = nb::hasattr(value, "item") ? value.attr("item")() : nb::borrow(value);
  if (OnnxAttribute attribute; nb::try_cast(plain, attribute)) return attribute;
  throw nb::type_error(
      ("the attribute " + name + " is no number, text, list of those, or array").c_str());
}

Values add_onnx_node(const Graph& graph, const std::string& op,
                     const std::vector<OptionalValue>& inputs, const Attributes& given,
                     std::size_t outputs, std::int64_t opset) {
  OnnxAttributes attributes;
  if (!given.is_none()) {
    for (const nb::handle key : given) {
      const auto name = returned<std::string>(key, "an attribute's name must be a string");
      attributes.emplace(name, to_attribute(name, given[key]));
    }
  }
  const WithoutGil unlocked;
  return onnx_node(graph, op, Values(inputs.begin(), inputs.end()), attributes, {outputs, opset});
}

void register_operator(const std::string& domain, const std::string& op, const Import& function) {
  OnnxImport import;
  if (!function.is_none()) {
    import = [held = hold_callable(function)](const OnnxNode& node) {
      return with_gil([&] {
        return returned<Values>(call(held.get(), nb::make_tuple(OnnxNode(node))),
                                "an operator's function must return a list of values");
      });
    };
  }
  register_onnx_operator(domain, op, std::move(import));
}

std::vector<std::optional<Value>> inputs_of(const OnnxNode& node) {
  std::vector<std::optional<Value>> inputs;
  inputs.reserve(node.inputs.size());
  for (const Value& input : node.inputs)
    inputs.push_back(input ? std::optional(input) : std::nullopt);
  return inputs;
}

}  // namespace

void bind_custom_operators(nb::module_& module, nb::module_& ops) {
  ops.def("custom", &add_custom, "name"_a, "function"_a, "inputs"_a, nb::kw_only(),
          "dtype"_a = nb::none(), "shape"_a = nb::none(), "rank"_a = nb::none(),
          "A node that function(*arrays) computes, from its inputs alone. shape(*shapes) gives the "
          "result's shape. Both that and the type are by default the first input's.");
  const OnnxNodeOptions defaults;
  ops.def("onnx_node", &add_onnx_node, "graph"_a, "op"_a, "inputs"_a, "attributes"_a = nb::none(),
          nb::kw_only(), "outputs"_a = defaults.outputs, "opset"_a = defaults.opset,
          "Adds one of onnx_operators(), with ONNX's meaning. None is an input that is left out.");

  nb::class_<OnnxNode>(module, "OnnxNode",
                       "A node of a model, for an operator of the application's.")
      .def_ro("graph", &OnnxNode::graph, nb::rv_policy::copy)
      .def_ro("name", &OnnxNode::name)
      .def_prop_ro("inputs", &inputs_of, "With None for one that is left out.")
      .def_prop_ro(
          "attributes", [](const OnnxNode& self) -> Hinted<"dict[str, typing.Any]"> {
            return nb::cast(self.attributes, nb::rv_policy::copy);
          })
      .def_ro("outputs", &OnnxNode::outputs, "How many it must give.")
      .def_ro("opset", &OnnxNode::opset,
              "The version of its domain, or 0 if the model names none.");
  module.def(
      "register_onnx_operator", &register_operator, "domain"_a, "op"_a, "function"_a.none(),
      "Lets models that are loaded from now on use the operator, whose outputs function(node) "
      "builds. None removes it again.");
}

}  // namespace headrace::python
