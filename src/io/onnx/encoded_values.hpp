#pragma once

// Values of ONNX's element types that are an `Encoding` here. In the graph such a value has the
// encoding's wider type, so only operators that know of that may read it.

#include <optional>
#include <string>

#include "graph/composites/encoding.hpp"
#include "io/onnx/tensor_reader.hpp"

namespace headrace::onnx {

/// Nothing for any other element type.
std::optional<compose::Encoding> find_encoding(std::int64_t data_type);
/// Nothing for a null handle, or for a value of an ordinary type.
std::optional<compose::Encoding> encoding_of(const Value& x);
/// Whether it is a tensor of the file, as `read_encoded` gives it.
bool is_encoded_tensor(const Value& x);
/// ONNX's name for the element type.
std::string type_name(compose::Encoding encoding);

/// A tensor whose element type has an encoding. Its bytes are there after `finish_reads`.
Value read_encoded(const TensorProto& tensor, TensorReader& tensors, detail::GraphState& graph);
/// `x`, whose elements are all numbers of the encoding, as a value of that element type.
Value as_encoded(const Value& x, compose::Encoding encoding);

}  // namespace headrace::onnx
