#pragma once

// An operator is a struct of attributes, which can be compared and printed.

#include <concepts>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/cell_rule.hpp"
#include "base/epilogue.hpp"
#include "base/requantization.hpp"
#include "base/scalar_op.hpp"
#include "graph/type.hpp"

/// Lists all the members of the struct `Op`, in order. Leaving one out does not compile.
#define HEADRACE_ATTRIBUTES(Op, ...)                                   \
  static constexpr std::string_view op_name = #Op;                     \
  static constexpr std::string_view attribute_names = "" #__VA_ARGS__; \
  auto attributes() const {                                            \
    __VA_OPT__(const auto& [__VA_ARGS__] = *this;)                     \
    return std::tie(__VA_ARGS__);                                      \
  }                                                                    \
  bool operator==(const Op&) const = default /* NOLINT(bugprone-macro-parentheses) */

/// Within a struct: an enum whose values are printed by name.
#define HEADRACE_NAMED_ENUM(Name, ...)                                      \
  enum class Name { __VA_ARGS__ };                                          \
  friend std::string attribute_text(Name value) {                           \
    return ::headrace::ir::nth_name(#__VA_ARGS__, static_cast<int>(value)); \
  }                                                                         \
  static_assert(true)

namespace headrace::ir {

/// The name at that index in a list with commas between the names.
std::string nth_name(std::string_view names, int index);
/// `Name{a=1, flag}`. It leaves out an attribute whose text is empty.
std::string join_attributes(std::string_view op_name, std::string_view names,
                            const std::vector<std::string>& texts);

// The text of an attribute. It is empty for one that is false, empty or not set.
std::string attribute_text(bool value);
std::string attribute_text(Index value);
std::string attribute_text(double value);
std::string attribute_text(const std::string& value);
std::string attribute_text(DType value);
std::string attribute_text(ScalarOp value);
std::string attribute_text(ReduceOp value);
std::string attribute_text(const CellRule& value);
std::string attribute_text(const Epilogue& value);
std::string attribute_text(const Requantization& value);
std::string attribute_text(const Type& value);
inline std::string attribute_text(int value) { return attribute_text(Index{value}); }
inline std::string attribute_text(std::size_t value) { return std::to_string(value); }

template <class Op>
  requires requires(const Op& op) { op.attributes(); }
std::string attribute_text(const Op& op);

template <class T>
std::string attribute_text(const std::vector<T>& values) {
  std::string text;
  for (const T& value : values) text += (text.empty() ? "[" : ",") + attribute_text(value);
  return text.empty() ? text : text + "]";
}

template <class T>
std::string attribute_text(const std::optional<T>& value) {
  return value ? attribute_text(*value) : "";
}

template <class Op>
  requires requires(const Op& op) { op.attributes(); }
std::string attribute_text(const Op& op) {
  return std::apply(
      [](const auto&... values) {
        return join_attributes(Op::op_name, Op::attribute_names, {attribute_text(values)...});
      },
      op.attributes());
}

}  // namespace headrace::ir
