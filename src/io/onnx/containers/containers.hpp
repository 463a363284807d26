#pragma once

// ONNX's values that are not tensors of numbers: strings, sequences, maps and optionals. While a
// model is read, such a container is a node whose operands are its parts. Operators read the parts
// and not the node, so the compiler meets only tensors.

#include <functional>
#include <optional>
#include <span>

#include "headrace/onnx_ports.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {

/// In TensorProto.DataType.
constexpr int string_type = 8;

struct Container {
  /// The parts of each, where a part may be a container too:
  ///   strings            The i64 codes of a `StringTable`.
  ///   map, maps          Keys and values, as in `OnnxMaps`.
  ///   optional           One bool that says whether it has a value, and the value or a stand-in.
  ///   the last four      As `Sequence` has them.
  HEADRACE_NAMED_ENUM(Role, strings, map, maps, optional, listed, packed, split, unstacked);

  Role role = {};
  Values parts;
  Index axis = 0;

  /// Nothing for a tensor of numbers, or a null handle.
  static std::optional<Container> of(const Value& x);
  Value value() const;
};

bool is_container(const Value& x);
bool has_role(const Value& x, Container::Role role);
/// Throws for a container.
void require_tensor(const Value& x);

/// The same container of what `change` gives for each of its tensors.
Value change_tensors(const Value& x, const std::function<Value(const Value&)>& change);

inline Value as_strings(const Value& codes) {
  return Container{Container::Role::strings, {codes}}.value();
}
inline bool is_strings(const Value& x) { return has_role(x, Container::Role::strings); }
/// The codes of strings, or a tensor of numbers as it is.
Value without_strings(const Value& x);
/// `x`, as strings if `like` is.
inline Value with_strings_of(const Value& like, const Value& x) {
  return is_strings(like) ? as_strings(x) : x;
}

/// `x`, checked to be used only if `condition`, one bool, is true.
Value only_if(const Value& x, const Value& condition, const std::string& failure);
/// What an optional holds, or `x` itself if it is no optional.
Value optional_content(const Value& x);

OnnxType onnx_type_of(const Value& x);
/// Throws `unsupported`, with words for what Headrace lacks.
OnnxType declared_type(const ValueInfoProto& value);

// Each type has one form as a list of tensors, for where a value enters or leaves a model, a branch
// or a loop.

/// The graph's inputs or outputs that stand for the port.
std::vector<ValueInfo> parts_of(const OnnxPort& port);
/// Adds the tensors of `x`. It must have that type, but need not be optional.
void take_apart(const Value& x, const OnnxType& type, Values& tensors);
/// The reverse, from the first of `tensors`, which it takes off.
Value assemble(const OnnxType& type, std::span<const Value>& tensors);

}  // namespace headrace::onnx
