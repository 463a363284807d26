// The host's side of `take_apart` and `assemble`.

#include <algorithm>
#include <unordered_set>

#include "io/onnx/containers/containers.hpp"
#include "io/onnx/containers/packed_sequence.hpp"
#include "io/onnx/containers/strings.hpp"
#include "runtime/access.hpp"

namespace headrace {
namespace {

using ir::Index;
using Elements = std::variant<Tensor, Strings>;
using PortKind = OnnxType::Kind;

std::string element_name(std::optional<DType> dtype) {
  return dtype ? onnx::type_name(onnx::data_type_of(*dtype)) : "string";
}

Tensor with_shape(const Tensor& tensor, Shape shape) {
  return Tensor::wrap(tensor.to_host().buffer(), tensor.dtype(), std::move(shape));
}

/// Makes the tensors of one run's inputs.
class PortEncoder {
 public:
  explicit PortEncoder(const onnx::StringTable& known) : known_(known) {}

  /// In the order of `parts_of`.
  std::vector<Tensor> encode(const OnnxPort& port, const OnnxValue& value) {
    const OnnxType& type = port.type;
    const bool present = !std::holds_alternative<std::monostate>(value);
    std::vector<Tensor> parts;
    if (type.optional) parts.push_back(Tensor::scalar(present));
    const auto* const tensors = std::get_if<std::vector<Tensor>>(&value);
    const auto* const maps = std::get_if<OnnxMaps>(&value);
    if (type.kind == PortKind::sequence && (tensors != nullptr || (type.optional && !present))) {
      pack(tensors != nullptr ? *tensors : std::span<const Tensor>(), type.dtype.value(), parts);
    } else if (type.kind != PortKind::tensor && type.kind != PortKind::sequence &&
               maps != nullptr) {
      parts = {numbers_of(maps->keys, type.key_dtype), numbers_of(maps->values, type.dtype)};
      if (parts[1].shape().empty() || parts[1].shape().back() != parts[0].element_count())
        reject("its values are {} for {} keys", to_string(parts[1].shape()),
               parts[0].element_count());
    } else if (type.kind != PortKind::tensor) {
      reject("expected {}", to_string(type));
    } else if (type.optional) {
      const Tensor tensor =
          present ? numbers_of(value, type.dtype)
                  : Tensor::zeros(type.dtype.value_or(DType::i64),
                                  ir::Indices(port.shape ? port.shape->size() : 0, 1));
      check_shape(tensor.shape(), present ? port.shape : std::nullopt);
      parts.insert(parts.end(), {with_shape(tensor, {tensor.element_count()}),
                                 Tensor::from<Index>(tensor.shape())});
    } else {
      parts.push_back(numbers_of(value, type.dtype));
    }
    return parts;
  }

  std::vector<std::string> new_strings() const {
    std::vector<std::string> strings;
    strings.reserve(new_.size());
    for (Index code = 0; code < new_.size(); ++code) strings.push_back(new_[code]);
    return strings;
  }

 private:
  template <class Variant>
  Tensor numbers_of(const Variant& value, std::optional<DType> dtype) {
    const auto* const tensor = std::get_if<Tensor>(&value);
    const auto* const strings = std::get_if<Strings>(&value);
    if (tensor != nullptr && tensor->dtype() == dtype) return *tensor;
    if (strings == nullptr || dtype) {
      reject("expected {}, got {}", to_string(OnnxType{.dtype = dtype}),
             tensor != nullptr    ? to_string(OnnxType{.dtype = tensor->dtype()})
             : strings != nullptr ? "strings"
                                  : "no tensor");
    }
    ir::Indices codes;
    codes.reserve(strings->elements.size());
    for (const std::string& text : strings->elements) {
      const std::optional<Index> code = known_.find(text);
      codes.push_back(code ? *code : known_.size() + new_.code_of(text));
    }
    return Tensor::from(std::move(codes), strings->shape);
  }

  static void check_shape(const Shape& shape, const std::optional<SymbolicShape>& declared) {
    const auto fits = [](const Dimension& dimension, Index size) {
      return dimension.size().value_or(size) == size;
    };
    if (declared && !std::ranges::equal(*declared, shape, fits))
      reject("expected the shape {}, got {}", to_string(*declared), to_string(shape));
  }

  static void pack(std::span<const Tensor> tensors, DType dtype, std::vector<Tensor>& parts) {
    ir::Indices shapes;
    Index count = 0;
    for (const Tensor& each : tensors) {
      if (each.dtype() != dtype)
        reject("expected a sequence of {}, got one with {}", element_name(dtype),
               element_name(each.dtype()));
      shapes.push_back(std::ssize(each.shape()));
      shapes.insert(shapes.end(), each.shape().begin(), each.shape().end());
      count += each.element_count();
    }
    // The pool's memory has its pages already, and is not filled first.
    const Buffer memory = allocate_idle(default_context(), count * size_of(dtype));
    const Tensor elements = Tensor::wrap(memory, dtype, {count});
    std::byte* next = host_address(memory);
    for (const Tensor& each : tensors) {
      const Tensor host = each.to_host();
      next = std::ranges::copy(host.bytes(), next).out;
    }
    parts.insert(parts.end(), {elements, Tensor::from(std::move(shapes))});
  }

  const onnx::StringTable& known_;
  onnx::StringTable new_;
};

// The tensors share the memory of `elements`.
std::vector<Tensor> unpack(const Tensor& elements, const Tensor& shapes) {
  const Buffer memory = elements.buffer();
  std::vector<Tensor> tensors;
  std::size_t offset = 0;
  for (Shape& shape : onnx::unpack_shapes(shapes.to_vector<Index>(), elements.element_count())) {
    const std::size_t bytes = shape.element_count() * size_of(elements.dtype());
    tensors.push_back(
        Tensor::wrap(memory.slice(offset, bytes), elements.dtype(), std::move(shape)));
    offset += bytes;
  }
  return tensors;
}

}  // namespace

std::string to_string(const OnnxType& type) {
  std::string text = "tensor(" + element_name(type.dtype) + ')';
  if (type.kind == PortKind::map || type.kind == PortKind::sequence_of_maps)
    text = "map(" + element_name(type.key_dtype) + ',' + text + ')';
  if (type.kind == PortKind::sequence || type.kind == PortKind::sequence_of_maps)
    text = "seq(" + text + ')';
  return type.optional ? "optional(" + text + ')' : text;
}

OnnxFeeds OnnxPorts::encode(const OnnxValues& inputs) const {
  if (!strings_) reject("these ports are of no model");
  PortEncoder encoder(*strings_);
  std::vector<Feeds::Entry> entries;
  std::unordered_set<std::string_view> encoded;
  for (const OnnxPort& port : inputs_) {
    const auto given = inputs.find(port.name);
    if (port.type.is_plain()) continue;
    if (given == inputs.end() && !port.type.optional)
      reject("input \"{}\" is not fed: expected {}", port.name, to_string(port.type));
    try {
      const OnnxValue nothing;
      const std::vector<Tensor> tensors =
          encoder.encode(port, given != inputs.end() ? given->second : nothing);
      auto tensor = tensors.begin();
      for (ValueInfo& part : onnx::parts_of(port))
        entries.emplace_back(std::move(part.name), *tensor++);
    } catch (const Error& error) {
      fail(error.code(), "input \"{}\": {}", port.name, error.what());
    }
    encoded.insert(port.name);
  }
  // A run checks these itself.
  for (const auto& [name, value] : inputs) {
    if (encoded.contains(name)) continue;
    if (!std::holds_alternative<Tensor>(value))
      reject("\"{}\" is no input that takes anything but a tensor of numbers", name);
    entries.emplace_back(name, std::get<Tensor>(value));
  }
  return {Feeds(std::move(entries)), encoder.new_strings()};
}

OnnxValue OnnxPorts::decode(const OnnxPort& output, const Results& results,
                            const OnnxFeeds& feeds) const {
  const OnnxType& type = output.type;
  if (type.is_plain()) return results.at(output.name);
  if (!strings_) reject("these ports are of no model");
  std::vector<Tensor> parts;
  for (const ValueInfo& part : onnx::parts_of(output))
    parts.push_back(results.at(part.name).to_host());
  if (type.optional) {
    if (!parts[0].span<bool>()[0]) return {};
    parts.erase(parts.begin());
  }
  const auto elements = [&](const Tensor& tensor, std::optional<DType> dtype) -> Elements {
    if (dtype) return tensor;
    Strings strings{tensor.shape(), {}};
    strings.elements.reserve(tensor.element_count());
    for (const Index code : tensor.span<Index>()) {
      const Index known = strings_->size();
      if (code >= known + std::ssize(feeds.new_strings))
        reject("output \"{}\" has a string that neither the model nor these feeds have",
               output.name);
      strings.elements.push_back(code < known ? (*strings_)[code]
                                              : feeds.new_strings[code - known]);
    }
    return strings;
  };
  if (type.kind == PortKind::sequence) return unpack(parts[0], parts[1]);
  if (type.kind != PortKind::tensor)
    return OnnxMaps{elements(parts[0], type.key_dtype), elements(parts[1], type.dtype)};
  if (type.optional) parts[0] = with_shape(parts[0], parts[1].to_vector<Index>());
  return std::visit([](auto&& each) { return OnnxValue(std::forward<decltype(each)>(each)); },
                    elements(parts[0], type.dtype));
}

}  // namespace headrace
