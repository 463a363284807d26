#pragma once

// How the library's small types appear in Python.

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stop_token>

#include "headrace/error.hpp"
#include "headrace/shape.hpp"
#include "headrace/timeout.hpp"

namespace nb = nanobind;

namespace headrace::python {

using namespace nb::literals;

template <std::size_t Size>
struct Text {
  constexpr Text(const char (&text)[Size]) { std::copy_n(text, Size, characters); }
  char characters[Size] = {};
};

/// Any object, which signatures show as the given type. The code that takes it checks it.
template <Text Type>
struct Hinted : nb::object {
  static constexpr auto Name = nb::detail::const_name(Type.characters);
  static bool check_(nb::handle /*object*/) { return true; }

  using nb::object::object;
  Hinted(nb::object value) : nb::object(std::move(value)) {}
};

using OptionalStopToken = std::optional<std::stop_token>;

inline std::optional<Timeout::Clock::time_point> deadline_after(Timeout limit) {
  return limit.limited() ? std::optional(limit.deadline()) : std::nullopt;
}

/// An attribute of a Python module, which is imported if need be.
nb::object imported(const char* module, const char* name);

/// For text from a file, which need not be valid UTF-8.
inline nb::str to_text(std::string_view bytes) {
  PyObject* const text =
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

/// Binds a struct of results: read-only fields, `to_dict` and a `repr` that lists them.
template <class T>
class Record {
 public:
  Record(nb::handle scope, const char* name, const char* doc) : class_(scope, name, doc) {
    class_.def("__repr__", &describe_record).def("to_dict", &record_to_dict);
  }

  template <class Field>
  Record& field(const char* name, Field T::* member) {
    class_.def_ro(name, member, nb::rv_policy::copy);
    return *this;
  }
  Record& text(const char* name, std::string T::* member) {
    class_.def_prop_ro(name, [member](const T& self) { return to_text(self.*member); });
    return *this;
  }
  nb::class_<T>* operator->() { return &class_; }

 private:
  static nb::str describe_record(nb::handle_t<T> self) {
    return nb::str(imported("headrace._records", "describe")(self));
  }
  static Hinted<"dict[str, typing.Any]"> record_to_dict(nb::handle_t<T> self) {
    return imported("headrace._records", "to_dict")(self);
  }

  nb::class_<T> class_;
};

/// Makes two handles of one object equal.
template <class T>
nb::class_<T>& compare_by_identity(nb::class_<T>& type, std::size_t (*hash)(const T&)) {
  return type
      .def(
          "__eq__",
          [](const T& self, const Hinted<"object">& other) {
            return nb::isinstance<T>(other) && self == nb::cast<const T&>(other);
          },
          "other"_a.none())
      .def("__hash__", hash);
}

}  // namespace headrace::python

namespace nanobind::detail {

/// Times are seconds.
template <>
struct type_caster<std::chrono::nanoseconds> {
  NB_TYPE_CASTER(std::chrono::nanoseconds, const_name("float"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    double seconds = 0;
    if (!try_cast(source, seconds) || std::isnan(seconds)) return false;
    constexpr double century = 100 * 365 * 86400.0;
    value = Value(std::llround(std::clamp(seconds, -century, century) * 1e9));
    return true;
  }
  static handle from_cpp(Value source, rv_policy /*policy*/, cleanup_list* /*cleanup*/) noexcept {
    return PyFloat_FromDouble(std::chrono::duration<double>(source).count());
  }
};

/// None is no limit, for the arguments that allow it.
template <>
struct type_caster<headrace::Timeout> {
  NB_TYPE_CASTER(headrace::Timeout, const_name("float"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (source.is_none()) return true;
    double seconds = 0;
    if (!try_cast(source, seconds) || std::isnan(seconds)) return false;
    value = std::chrono::duration<double>(seconds);
    return true;
  }
};

template <>
struct type_caster<headrace::Dimension> {
  NB_TYPE_CASTER(headrace::Dimension, const_name("int | str | None"))

  bool from_python(handle source, std::uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (std::int64_t size = 0; try_cast(source, size)) {
      value = size;
    } else if (std::string name; try_cast(source, name)) {
      value = name;
    } else {
      value = {};
      return source.is_none();
    }
    return true;
  }
  static handle from_cpp(const Value& source, rv_policy /*policy*/, cleanup_list*) noexcept {
    if (source.size()) return PyLong_FromLongLong(*source.size());
    if (source.name().empty()) return none().release();
    return PyUnicode_DecodeUTF8(source.name().data(), std::ssize(source.name()), "replace");
  }
};

/// Shapes come from any sequence, and become tuples.
template <class Shape, class Size>
struct shape_caster : list_caster<Shape, Size> {
  static constexpr auto Name = io_name("collections.abc.Sequence", "tuple") + const_name("[") +
                               make_caster<Size>::Name + io_name("]", ", ...]");

  static handle from_cpp(const Shape& shape, rv_policy policy, cleanup_list* cleanup) noexcept {
    const object sizes = steal(list_caster<Shape, Size>::from_cpp(shape, policy, cleanup));
    return sizes ? PyList_AsTuple(sizes.ptr()) : nullptr;
  }
};

template <>
struct type_caster<headrace::Shape> : shape_caster<headrace::Shape, std::int64_t> {};
template <>
struct type_caster<headrace::SymbolicShape>
    : shape_caster<headrace::SymbolicShape, headrace::Dimension> {};

}  // namespace nanobind::detail
