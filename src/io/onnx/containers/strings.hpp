#pragma once

#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>

#include "io/onnx/node_import.hpp"

namespace headrace::onnx {

/// Numbers distinct strings from 0. In a graph a string is its code in the model's table, and each
/// run numbers the other strings that it is fed from there on. So equal codes are equal strings.
/// A numeral such as "-12" is in no table. Its code is negative and follows from its number, which
/// lets a graph cast integers to strings.
class StringTable {
 public:
  StringTable() = default;
  StringTable(const StringTable&) = delete;
  StringTable& operator=(const StringTable&) = delete;

  Index size() const { return std::ssize(strings_); }
  std::string operator[](Index code) const;
  std::optional<Index> find(std::string_view text) const;
  /// Adds it if it is new.
  Index code_of(std::string_view text);

  /// A container of these strings.
  Value constant(detail::GraphState& graph, std::span<const std::string_view> texts,
                 const Shape& shape);

 private:
  std::deque<std::string> strings_;
  std::unordered_map<std::string_view, Index> codes_;
};

/// The same for a node, which must be one of a model.
Value string_constant(const NodeImport& node, std::span<const std::string_view> texts,
                      const Shape& shape);
/// A tensor of numbers or of strings.
Value any_constant(const NodeImport& node, const TensorProto& tensor);

}  // namespace headrace::onnx
