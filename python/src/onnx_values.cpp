#include "onnx_values.hpp"

#include "base/fail.hpp"
#include "tensor_maps.hpp"

namespace headrace::python {
namespace {

using OnnxElements = std::variant<Tensor, Strings>;

std::string text_of(nb::handle element) {
  if (nb::isinstance<nb::bytes>(element)) {
    const auto bytes = nb::borrow<nb::bytes>(element);
    return {bytes.c_str(), bytes.size()};
  }
  // As in ONNX Runtime, any other object stands for its text, so a missing category is "nan".
  const nb::str text(element);
  Py_ssize_t size = 0;
  const char* const characters = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (characters == nullptr) throw nb::python_error();
  return {characters, static_cast<std::size_t>(size)};
}

// An array keeps its own type, so that a wrong one is refused and not converted.
OnnxElements to_elements(nb::handle object, std::optional<DType> dtype, const Stream& stream) {
  if (!holds_objects(object) && (dtype || is_array(object)))
    return to_tensor(object, Sharing::read, &stream, dtype);
  Strings strings;
  strings.shape =
      visit_objects(object, [&](nb::handle each) { strings.elements.push_back(text_of(each)); });
  return strings;
}

OnnxMaps to_maps(nb::handle object, const OnnxType& type, const Stream& stream) {
  nb::list keys, values;
  if (type.kind == OnnxType::Kind::map) {
    // ONNX Runtime also takes a list of one.
    const bool listed = nb::isinstance<nb::list>(object) && nb::len(object) == 1;
    const nb::dict map = copy_of_mapping(listed ? nb::object(object[0]) : nb::borrow(object));
    keys = map.keys();
    values = map.values();
  } else {
    for (const nb::handle each : object) {
      const nb::dict map = copy_of_mapping(each);
      if (values.empty()) keys = map.keys();
      nb::list row;
      for (const nb::handle key : keys) {
        if (map.contains(key)) row.append(map[key]);
      }
      if (row.size() != keys.size() || map.size() != keys.size())
        fail(ErrorCode::unsupported, "the maps of a sequence must all have the same keys");
      values.append(row);
    }
  }
  return {to_elements(keys, type.key_dtype, stream), to_elements(values, type.dtype, stream)};
}

// Labels repeat, so each is made once.
nb::object array_of(const Strings& strings) {
  std::unordered_map<std::string_view, nb::object> made;
  return make_objects(strings.shape, [&](std::size_t index) -> nb::object {
    if (strings.elements.size() == 1) return to_text(strings.elements[0]);
    nb::object& text = made[strings.elements[index]];
    return text ? text : text = to_text(strings.elements[index]);
  });
}

nb::object element_at(const OnnxElements& elements, std::size_t index) {
  if (const auto* const strings = std::get_if<Strings>(&elements))
    return to_text(strings->elements[index]);
  const auto& tensor = std::get<Tensor>(elements);
  return tensor.dtype() == DType::i64 ? nb::object(nb::int_(tensor.span<std::int64_t>()[index]))
                                      : to_array(tensor).attr("item")(index);
}

const Shape& shape_of_elements(const OnnxElements& elements) {
  const auto* const strings = std::get_if<Strings>(&elements);
  return strings != nullptr ? strings->shape : std::get<Tensor>(elements).shape();
}

nb::object from_maps(const OnnxMaps& maps) {
  std::vector<nb::object> keys(shape_of_elements(maps.keys).element_count());
  for (std::size_t index = 0; index < keys.size(); ++index)
    keys[index] = element_at(maps.keys, index);
  // A classifier's probabilities, which is what nearly all maps hold.
  const auto* const tensor = std::get_if<Tensor>(&maps.values);
  const bool are_floats = tensor != nullptr && tensor->dtype() == DType::f32;
  const std::span<const float> floats = are_floats ? tensor->span<float>() : std::span<float>();
  std::size_t next = 0;
  const auto next_map = [&] {
    nb::dict map;
    for (const nb::object& key : keys) {
      const nb::object value =
          are_floats ? nb::float_(floats[next]) : element_at(maps.values, next);
      if (PyDict_SetItem(map.ptr(), key.ptr(), value.ptr()) != 0) throw nb::python_error();
      ++next;
    }
    return map;
  };
  const Shape& shape = shape_of_elements(maps.values);
  if (shape.size() == 1) return next_map();
  nb::list list;
  for (std::int64_t row = 0; row < shape[0]; ++row) list.append(next_map());
  return list;
}

}  // namespace

OnnxValue to_onnx_value(nb::handle object, const OnnxType& type, const Stream& stream) {
  if (object.is_none()) return {};
  if (type.kind == OnnxType::Kind::tensor) {
    return std::visit([](auto&& each) { return OnnxValue(std::forward<decltype(each)>(each)); },
                      to_elements(object, type.dtype, stream));
  }
  const bool listed = nb::isinstance<nb::list>(object) || nb::isinstance<nb::tuple>(object);
  if (type.kind != OnnxType::Kind::map && !listed)
    reject("expected a list for {}, got {}", to_string(type), nb::inst_name(object).c_str());
  if (type.kind != OnnxType::Kind::sequence) return to_maps(object, type, stream);
  std::vector<Tensor> tensors;
  for (const nb::handle each : nb::tuple(object))
    tensors.push_back(to_tensor(each, Sharing::read, &stream, type.dtype));
  return tensors;
}

nb::object from_onnx_value(const OnnxValue& value) {
  if (const auto* const tensor = std::get_if<Tensor>(&value)) return to_array(*tensor);
  if (const auto* const strings = std::get_if<Strings>(&value)) return array_of(*strings);
  if (const auto* const maps = std::get_if<OnnxMaps>(&value)) return from_maps(*maps);
  const auto* const tensors = std::get_if<std::vector<Tensor>>(&value);
  if (tensors == nullptr) return nb::none();
  nb::list list;
  for (const Tensor& tensor : *tensors) list.append(to_array(tensor));
  return list;
}

}  // namespace headrace::python
