#include "io/model_writer.hpp"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "headrace/onnx.hpp"

namespace headrace::test {
namespace {

using Writer = protozero::pbf_writer;

int onnx_type(DType dtype) {
  constexpr int numbers[] = {9, 3, 5, 6, 7, 2, 4, 12, 13, 10, 16, 1, 11};
  return numbers[static_cast<int>(dtype)];
}

template <class Fill>
std::string message(const Fill& fill) {
  std::string bytes;
  Writer writer(bytes);
  fill(writer);
  return bytes;
}

std::string wrapped(int field, const std::string& bytes) {
  return message([&](Writer& writer) { writer.add_bytes(field, bytes); });
}

std::string tensor_header(const std::string& name, DType dtype, const Shape& shape) {
  return message([&](Writer& writer) {
    for (const std::int64_t size : shape) writer.add_int64(1, size);
    writer.add_int32(2, onnx_type(dtype));
    writer.add_string(8, name);
  });
}

std::string encode(const std::string& name, const Attribute& value) {
  return message([&](Writer& writer) {
    // ONNX's numbers for the alternatives. An encoded one is left untyped, as old models have it.
    constexpr int types[] = {2, 1, 3, 7, 0};
    writer.add_int32(20, types[value.index()]);
    writer.add_string(1, name);
    if (const auto* real = std::get_if<float>(&value)) writer.add_float(2, *real);
    if (const auto* whole = std::get_if<int>(&value)) writer.add_int64(3, *whole);
    if (const auto* text = std::get_if<std::string>(&value)) writer.add_string(4, *text);
    if (const auto* list = std::get_if<Ints>(&value))
      writer.add_packed_int64(8, list->begin(), list->end());
    if (const auto* encoded = std::get_if<Encoded>(&value))
      writer.add_bytes(encoded->field, encoded->bytes);
  });
}

}  // namespace

ModelWriter& ModelWriter::input(const std::string& name, DType dtype, const SymbolicShape& shape) {
  return input_of_type(name, onnx_type(dtype), shape);
}

ModelWriter& ModelWriter::input_of_type(const std::string& name, int onnx_type,
                                        const SymbolicShape& shape) {
  std::string dimensions;
  for (const Dimension& each : shape) {
    dimensions += wrapped(1, message([&](Writer& writer) {
                            each.size() ? writer.add_int64(1, *each.size())
                                        : writer.add_string(2, each.name());
                          }));
  }
  const std::string tensor =
      message([&](Writer& writer) { writer.add_int32(1, onnx_type); }) + wrapped(2, dimensions);
  graph_ += wrapped(11, wrapped(1, name) + wrapped(2, wrapped(1, tensor)));
  return *this;
}

ModelWriter& ModelWriter::output(const std::string& name) {
  graph_ += wrapped(12, wrapped(1, name));
  return *this;
}

ModelWriter& ModelWriter::weight(const std::string& name, const Tensor& tensor) {
  const std::string raw(reinterpret_cast<const char*>(tensor.bytes().data()),
                        tensor.size_in_bytes());
  graph_ += wrapped(5, tensor_header(name, tensor.dtype(), tensor.shape()) + wrapped(9, raw));
  return *this;
}

ModelWriter& ModelWriter::listed_weight(const std::string& name, const Tensor& tensor) {
  const std::string values = message([&](Writer& writer) {
    if (tensor.dtype() == DType::f32) {
      for (const float value : tensor.span<float>()) writer.add_float(4, value);
    } else if (tensor.dtype() == DType::i32) {
      writer.add_packed_int32(5, tensor.span<int>().begin(), tensor.span<int>().end());
    } else {
      for (const std::int64_t value : tensor.span<std::int64_t>()) writer.add_int64(7, value);
    }
  });
  graph_ += wrapped(5, tensor_header(name, tensor.dtype(), tensor.shape()) + values);
  return *this;
}

ModelWriter& ModelWriter::external_weight(const std::string& name, const Shape& shape,
                                          const std::string& location, std::int64_t offset) {
  const auto entry = [](const std::string& key, const std::string& value) {
    return wrapped(13, wrapped(1, key) + wrapped(2, value));
  };
  graph_ += wrapped(5, tensor_header(name, DType::f32, shape) + entry("location", location) +
                           entry("offset", std::to_string(offset)) +
                           message([](Writer& writer) { writer.add_int32(14, 1); }));
  return *this;
}

ModelWriter& ModelWriter::node(const std::string& op, const Names& inputs, const Names& outputs,
                               const std::map<std::string, Attribute>& attributes) {
  const std::size_t colon = op.find(':');
  std::string bytes = wrapped(4, op.substr(colon + 1));
  if (colon != std::string::npos) bytes += wrapped(7, op.substr(0, colon));
  for (const std::string& name : inputs) bytes += wrapped(1, name);
  for (const std::string& name : outputs) bytes += wrapped(2, name);
  for (const auto& [name, value] : attributes) bytes += wrapped(5, encode(name, value));
  graph_ += wrapped(1, bytes);
  return *this;
}

ModelWriter& ModelWriter::function(const std::string& name, const ModelWriter& body) {
  std::string bytes = wrapped(1, name) + wrapped(4, "x") + wrapped(5, "y") + wrapped(10, "own");
  for (protozero::pbf_reader nodes(body.graph_); nodes.next();)
    bytes += wrapped(7, nodes.get_string());
  model_fields_ += wrapped(25, bytes);
  return *this;
}

ModelWriter& ModelWriter::property(const std::string& key, const std::string& value) {
  model_fields_ += wrapped(14, wrapped(1, key) + wrapped(2, value));
  return *this;
}

std::string ModelWriter::bytes() const {
  return message([&](Writer& writer) {
           writer.add_int64(1, 9);
           writer.add_string(2, "writer");
           writer.add_bytes(7, graph_);
           writer.add_bytes(8, message([&](Writer& opset) { opset.add_int64(2, opset_); }));
         }) +
         model_fields_;
}

Graph ModelWriter::load() const {
  const std::string model = bytes();
  return load_onnx(std::as_bytes(std::span(model)));
}

}  // namespace headrace::test
