#include "onnx_values.hpp"

#include "base/fail.hpp"
#include "graphs.hpp"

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

bool is_array_of_text(nb::handle object) {
  return is_array(object) &&
         nb::cast<std::string>(object.attr("dtype").attr("kind")).find_first_of("OUST") == 0;
}

// An array keeps its own type, so that a wrong one is refused and not converted.
OnnxElements to_elements(nb::handle object, std::optional<DType> dtype, const Stream& stream) {
  if (!is_array_of_text(object) && (dtype || is_array(object)))
    return to_tensor(object, Sharing::read, &stream, dtype);
  const nb::object array = imported("numpy", "asarray")(object, "object");
  Strings strings{nb::cast<Shape>(array.attr("shape")), {}};
  for (const nb::handle element : array.attr("ravel")().attr("tolist")())
    strings.elements.push_back(text_of(element));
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
      if (values.size() == 0) keys = map.keys();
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

nb::object array_of(const Tensor& tensor) { return to_array(tensor); }

nb::object array_of(const Strings& strings) {
  nb::list texts;
  for (const std::string& text : strings.elements) texts.append(to_text(text));
  const nb::object array = imported("numpy", "array")(texts, "object");
  return strings.shape.size() == 1 ? array : array.attr("reshape")(strings.shape);
}

nb::object from_maps(const OnnxMaps& maps) {
  const auto array = [](const OnnxElements& elements) {
    return std::visit([](const auto& each) { return array_of(each); }, elements);
  };
  const nb::object table = array(maps.values);
  const nb::list keys(array(maps.keys).attr("tolist")()), rows(table.attr("tolist")());
  const auto zipped = [&](nb::handle row) {
    nb::dict map;
    for (std::size_t index = 0; index < keys.size(); ++index) map[keys[index]] = row[index];
    return map;
  };
  if (nb::cast<int>(table.attr("ndim")) == 1) return zipped(rows);
  nb::list list;
  for (const nb::handle row : rows) list.append(zipped(row));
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
  if (const auto* const tensor = std::get_if<Tensor>(&value)) return array_of(*tensor);
  if (const auto* const strings = std::get_if<Strings>(&value)) return array_of(*strings);
  if (const auto* const maps = std::get_if<OnnxMaps>(&value)) return from_maps(*maps);
  const auto* const tensors = std::get_if<std::vector<Tensor>>(&value);
  if (tensors == nullptr) return nb::none();
  nb::list list;
  for (const Tensor& tensor : *tensors) list.append(array_of(tensor));
  return list;
}

}  // namespace headrace::python
