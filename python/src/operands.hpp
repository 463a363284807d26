#pragma once

// How the builder's functions are bound, and their arguments.

#include "headrace/ops.hpp"
#include "interpreter.hpp"

namespace headrace::python {

/// Binds functions that run without the GIL. All that takes a graph's lock must: its holder may be
/// calling a function of the application's.
struct Builder {
  template <class Function, class... Extra>
  void def(const char* name, const Function& function, const Extra&... extra) {
    module.def(name, function, extra..., nb::call_guard<WithoutGil>());
  }

  nb::module_ module;
};

void bind_control_flow(Builder& ops);
void bind_custom_operators(nb::module_& module, nb::module_& ops);

/// What a function of the application's returned, or TypeError with that rule.
template <class T>
T returned(nb::handle object, const char* rule) {
  if (T value; nb::try_cast(object, value)) return value;
  PyErr_Format(PyExc_TypeError, "%s, not %R", rule, object.ptr());
  throw nb::python_error();
}

/// An operand that may be left out.
struct OptionalValue : std::optional<Value> {
  operator Value() const { return value_or(Value()); }
};

}  // namespace headrace::python

namespace nanobind::detail {

template <>
struct type_caster<headrace::python::OptionalValue>
    : optional_caster<headrace::python::OptionalValue> {};

template <>
struct type_caster<headrace::Operand> {
  using Value = headrace::Operand;
  template <class T>
  using Cast = const Value&;
  static constexpr auto Name = const_name("headrace.typing.Operand");

  template <class T>
  static constexpr bool can_cast() {
    return true;
  }
  explicit operator const Value&() const { return value; }

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (isinstance<headrace::Value>(source)) return take<headrace::Value>(source);
    if (hasattr(source, "__len__")) return false;  // An array of one element is not a number.
    if (PyIndex_Check(source.ptr()) != 0) {
      const object whole = steal(PyNumber_Long(source.ptr()));
      if (!whole) PyErr_Clear();
      if (whole && (take<std::int64_t>(whole) || take<std::uint64_t>(whole))) return true;
    }
    return take<double>(source);
  }

  template <class T>
  bool take(handle source) noexcept {
    T content;
    if (!try_cast(source, content)) return false;
    value = content;
    return true;
  }

  Value value = 0;
};

}  // namespace nanobind::detail
