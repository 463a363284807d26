// `headrace.ops`: the functions of the graph builder, and the operators of `Value`.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include "arrays.hpp"
#include "operands.hpp"

namespace headrace::python {
namespace {

using Integers = std::vector<std::int64_t>;
using Unary = Value (*)(const Value&);
using Binary = Value (*)(const Operand&, const Operand&);
using Reduction = Value (*)(const Value&, const Axes&, bool);

template <class Function>
struct Entry {
  const char* name;
  Function function;
  const char* doc = "";
};

// clang-format off
constexpr Entry<Unary> unary_functions[] = {
    {"negate", negate},
    {"abs", abs},
    {"sign", sign},
    {"floor", floor},
    {"ceil", ceil},
    {"round", round, "Ties go to the even neighbour."},
    {"sqrt", sqrt},
    {"reciprocal", reciprocal},
    {"exp", exp},
    {"log", log},
    {"sin", sin},
    {"cos", cos},
    {"tan", tan},
    {"asin", asin},
    {"acos", acos},
    {"atan", atan},
    {"sinh", sinh},
    {"cosh", cosh},
    {"tanh", tanh},
    {"asinh", asinh},
    {"acosh", acosh},
    {"atanh", atanh},
    {"log1p", log1p},
    {"expm1", expm1},
    {"erf", erf},
    {"relu", relu},
    {"sigmoid", sigmoid},
    {"silu", silu},
    {"softplus", softplus},
    {"gelu", gelu},
    {"gelu_tanh", gelu_tanh, "GELU's approximation by tanh."},
    {"is_nan", is_nan},
    {"is_inf", is_inf},
    {"logical_not", logical_not},
    {"bitwise_not", bitwise_not},
    {"shape_of", shape_of, "The sizes, as an i64 list."},
    {"non_zero", non_zero, "The coordinates of the elements that are not 0, as i64 [rank, count]."},
};

constexpr Entry<Binary> binary_functions[] = {
    {"add", add},
    {"subtract", subtract},
    {"multiply", multiply},
    {"divide", divide, "For integers it truncates, and gives 0 for a divisor of 0."},
    {"pow", pow},
    {"mod", mod, "Has the sign of the divisor."},
    {"fmod", fmod, "Has the sign of the dividend."},
    {"minimum", minimum},
    {"maximum", maximum},
    {"equal", equal},
    {"not_equal", not_equal},
    {"less", less},
    {"less_equal", less_equal},
    {"greater", greater},
    {"greater_equal", greater_equal},
    {"logical_and", logical_and},
    {"logical_or", logical_or},
    {"logical_xor", logical_xor},
    {"bitwise_and", bitwise_and},
    {"bitwise_or", bitwise_or},
    {"bitwise_xor", bitwise_xor},
    {"shift_left", shift_left},
    {"shift_right", shift_right},
};

constexpr Entry<Reduction> reductions[] = {
    {"sum", sum},
    {"mean", mean},
    {"product", product},
    {"min", min},
    {"max", max},
};
// clang-format on

void bind_elementwise(Builder& ops) {
  for (const auto& [name, function, doc] : unary_functions) ops.def(name, function, "x"_a, doc);
  for (const auto& [name, function, doc] : binary_functions)
    ops.def(name, function, "a"_a, "b"_a, doc);
  ops.def("clip", &clip, "x"_a, "low"_a, "high"_a);
  ops.def("leaky_relu", &leaky_relu, "x"_a, "slope"_a = 0.01);
  ops.def("where", &where, "condition"_a, "if_true"_a, "if_false"_a);
  ops.module.def(
      "cast",
      [](const Value& x, const DTypeLike& type) {
        const DType dtype = to_dtype(type);
        const WithoutGil unlocked;
        return cast(x, dtype);
      },
      "x"_a, "dtype"_a);
}

void bind_shapes(Builder& ops) {
  using ByShape = Value (*)(const Value&, const Shape&);
  using ByValue = Value (*)(const Value&, const Value&);
  ops.def("reshape", ByShape{reshape}, "x"_a, "sizes"_a, "One size may be -1, to be worked out.");
  ops.def("reshape", ByValue{reshape}, "x"_a, "sizes"_a);
  ops.def("expand", ByShape{expand}, "x"_a, "sizes"_a,
          "Broadcasts x and the sizes against each other.");
  ops.def("expand", ByValue{expand}, "x"_a, "sizes"_a);
  ops.def("flatten", &flatten, "x"_a, "axis"_a = 1);
  ops.def("squeeze", &squeeze, "x"_a, "axes"_a);
  ops.def("unsqueeze", &unsqueeze, "x"_a, "axes"_a);
  ops.def("transpose", &transpose, "x"_a, "order"_a = nb::tuple());
  ops.def("slice", &slice, "x"_a, "axis"_a, "start"_a,
          "end"_a = std::numeric_limits<std::int64_t>::max(), "step"_a = 1);
  ops.def("concat", &concat, "parts"_a, "axis"_a);
  ops.def("pad", &pad, "x"_a, "before"_a, "after"_a, "fill"_a = 0);
  ops.def("range", &range, "start"_a, "limit"_a, "step"_a = 1);
}

void bind_indexing(Builder& ops) {
  nb::enum_<ScatterMode>(ops.module, "ScatterMode")
      .value("replace", ScatterMode::replace)
      .value("add", ScatterMode::add)
      .value("multiply", ScatterMode::multiply)
      .value("min", ScatterMode::min)
      .value("max", ScatterMode::max);
  const auto mode = "mode"_a = ScatterMode::replace;
  ops.def("gather", &gather, "data"_a, "indices"_a, "axis"_a = 0, "NumPy's take.");
  ops.def("gather_elements", &gather_elements, "data"_a, "indices"_a, "axis"_a = 0,
          "NumPy's take_along_axis.");
  ops.def("gather_nd", &gather_nd, "data"_a, "indices"_a, "batch_axes"_a = 0);
  ops.def("scatter_elements", &scatter_elements, "data"_a, "indices"_a, "updates"_a, "axis"_a = 0,
          mode);
  ops.def("scatter_nd", &scatter_nd, "data"_a, "indices"_a, "updates"_a, mode);
}

void bind_reductions(Builder& ops) {
  for (const auto& [name, function, doc] : reductions) {
    ops.def(name, function, "x"_a, "axes"_a = nb::tuple(), "keep_axes"_a = false, doc);
  }
  ops.def("argmin", &argmin, "x"_a, "axis"_a, "keep_axis"_a = false);
  ops.def("argmax", &argmax, "x"_a, "axis"_a, "keep_axis"_a = false);
  ops.def("argsort", &argsort, "x"_a, "axis"_a = -1, "descending"_a = false);
  ops.def(
      "top_k",
      [](const Value& x, const Operand& count, std::int64_t axis, bool greatest) {
        const TopK top = top_k(x, count, axis, greatest);
        return std::pair(top.values, top.indices);
      },
      "x"_a, "count"_a, "axis"_a = -1, "greatest"_a = true, "Gives the values and their indices.");
  ops.def("cumulative_sum", &cumulative_sum, "x"_a, "axis"_a);
  ops.def("softmax", &softmax, "x"_a, "axis"_a = -1);
  ops.def("log_softmax", &log_softmax, "x"_a, "axis"_a = -1);
}

void bind_layers(Builder& ops) {
  const auto bias = "bias"_a = nb::none();
  const auto strides = "strides"_a = nb::tuple();
  const auto padding = "padding"_a = nb::tuple();
  const auto dilations = "dilations"_a = nb::tuple();
  ops.def("matmul", &matmul, "a"_a, "b"_a);
  ops.def("einsum", &einsum, "equation"_a, "operands"_a);
  ops.def(
      "attention",
      [](const Value& q, const Value& k, const Value& v, const OptionalValue& mask) {
        return attention(q, k, v, mask);
      },
      "q"_a, "k"_a, "v"_a, "mask"_a = nb::none());
  ops.def(
      "layer_norm",
      [](const Value& x, const OptionalValue& scale, const OptionalValue& bias, std::int64_t axis,
         double epsilon) { return layer_norm(x, scale, bias, {axis, epsilon}); },
      "x"_a, "scale"_a = nb::none(), bias, nb::kw_only(), "axis"_a = -1, "epsilon"_a = 1e-5);
  ops.def(
      "rms_norm",
      [](const Value& x, const OptionalValue& scale, std::int64_t axis, double epsilon) {
        return rms_norm(x, scale, {axis, epsilon});
      },
      "x"_a, "scale"_a = nb::none(), nb::kw_only(), "axis"_a = -1, "epsilon"_a = 1e-5);
  ops.def("batch_norm", &batch_norm, "x"_a, "scale"_a, "bias"_a, "mean"_a, "variance"_a,
          "epsilon"_a = 1e-5);
  ops.def(
      "convolution",
      [](const Value& x, const Value& filters, const OptionalValue& bias, const Integers& strides,
         const Integers& padding, const Integers& dilations, std::int64_t groups) {
        return convolution(x, filters, bias, {strides, padding, dilations, groups});
      },
      "x"_a, "filters"_a, bias, nb::kw_only(), strides, padding, dilations, "groups"_a = 1);
  for (const auto& [name, pool] :
       {std::pair("max_pool", &max_pool), {"average_pool", &average_pool}}) {
    ops.def(
        name,
        [pool = pool](const Value& x, const Shape& window, const Integers& strides,
                      const Integers& padding, const Integers& dilations, bool round_up,
                      bool count_padding) {
          return pool(x, window, {strides, padding, dilations, round_up, count_padding});
        },
        "x"_a, "window"_a, nb::kw_only(), strides, padding, dilations, "round_up"_a = false,
        "count_padding"_a = false);
  }
}

/// Python has one operator for both, as NumPy does.
template <Binary on_bools, Binary on_integers>
Value by_type(const Operand& a, const Operand& b) {
  const Value* const first = std::get_if<Value>(&a.content());
  const Value& value = first != nullptr ? *first : std::get<Value>(b.content());
  return value.dtype() == DType::boolean ? on_bools(a, b) : on_integers(a, b);
}

void bind_operators(nb::class_<Value> value) {
  constexpr nb::call_guard<WithoutGil> unlocked;
  const auto def = [&](const std::string& name, Binary function, bool reflected) {
    const auto apply = [=](const Value& self, const Operand& other) {
      return reflected ? function(other, self) : function(self, other);
    };
    value.def(((reflected ? "__r" : "__") + name + "__").c_str(), apply, nb::is_operator(),
              unlocked);
  };
  constexpr Entry<Binary> arithmetic[] = {{"add", add},
                                          {"sub", subtract},
                                          {"mul", multiply},
                                          {"truediv", divide},
                                          {"mod", mod},
                                          {"pow", pow},
                                          {"and", by_type<logical_and, bitwise_and>},
                                          {"or", by_type<logical_or, bitwise_or>},
                                          {"xor", by_type<logical_xor, bitwise_xor>},
                                          {"lshift", shift_left},
                                          {"rshift", shift_right}};
  for (const auto& [name, function, doc] : arithmetic) {
    for (const bool reflected : {false, true}) def(name, function, reflected);
  }
  constexpr Entry<Binary> comparisons[] = {
      {"lt", less}, {"le", less_equal}, {"gt", greater}, {"ge", greater_equal}};
  for (const auto& [name, function, doc] : comparisons) def(name, function, false);
  value.def("__matmul__", &matmul, nb::is_operator(), unlocked)
      .def("__neg__", Unary{negate}, unlocked)
      .def("__abs__", Unary{abs}, unlocked)
      .def(
          "__invert__",
          [](const Value& x) {
            return x.dtype() == DType::boolean ? logical_not(x) : bitwise_not(x);
          },
          unlocked)
      .def("__bool__", [](const Value&) -> bool {
        throw nb::type_error("a Value is not true or false before it runs: use ops.where");
      });
  // Makes NumPy's scalars leave `2 * x` to the operators above.
  value.attr("__array_ufunc__") = nb::none();
}

}  // namespace

void bind_ops(nb::module_& module) {
  Builder ops{nb::borrow<nb::module_>(PyImport_AddModule("headrace.ops"))};
  ops.module.doc() =
      "The graph builder. Operands are of one graph and one type; a number takes that type.";
  bind_elementwise(ops);
  bind_shapes(ops);
  bind_indexing(ops);
  bind_reductions(ops);
  bind_layers(ops);
  bind_control_flow(ops);
  bind_custom_operators(module, ops.module);
  bind_operators(nb::borrow<nb::class_<Value>>(nb::type<Value>()));
}

}  // namespace headrace::python
