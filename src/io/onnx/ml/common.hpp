#pragma once

// What the operators of ai.onnx.ml share. Their weights are attributes.

#include <string>
#include <vector>

#include "io/onnx/containers/containers.hpp"

namespace headrace::onnx {

/// The attribute of that name, or the tensor `NAME_as_tensor`. Empty if there is neither.
std::vector<double> real_list(NodeImport& node, const std::string& name);
/// The same as a constant of that many rows.
Value real_matrix(NodeImport& node, const std::string& name, DType dtype, Index rows);
/// The list in whichever of two attributes the node has: of strings, or of integers.
Value label_list(NodeImport& node, std::string_view strings, std::string_view integers);
/// For labels or any other list that is a constant.
inline Index length_of(const Value& list) { return type_of(without_strings(list)).element_count(); }
/// The entries of such a list at those places.
Value look_up(const Value& list, const Value& places);

/// [rows, features], in that type. A list is one row.
Value feature_rows(const Value& x, DType dtype);

/// In the order of `TreeEnsemble`'s numbers for them.
enum class PostTransform { none, softmax, logistic, softmax_zero, probit };
PostTransform post_transform_of(NodeImport& node);
/// Along the last axis.
Value transformed(const Value& scores, PostTransform transform);

/// The scores of two classes from the one column of the second, which is a probability, or else a
/// margin around 0.
Value both_classes(const Value& second, bool is_probability, PostTransform transform);

}  // namespace headrace::onnx
