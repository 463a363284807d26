#include "tensor_maps.hpp"

#include "interpreter.hpp"

namespace headrace::python {
namespace {

/// The name under which each target is in Python's `Results`.
struct ResultNames {
  std::optional<std::string> name_of(const Value& value) const {
    const ValueKey wanted(value);
    for (const auto& [key, name] : names) {
      if (key.matches(wanted)) return name;
    }
    return {};
  }
  bool has(const ValueKey& wanted) const {
    return std::ranges::any_of(names, [&](const auto& entry) {
      return entry.first.matches(wanted) && entry.first.name() == wanted.name();
    });
  }

  std::vector<std::pair<ValueKey, std::string>> names;
};

template <class Convert>
nb::object to_results(const Results& results, const Convert& convert) {
  nb::object mapping = imported("headrace.typing", "Results")();
  ResultNames names;
  for (const auto& [key, tensor] : results) {
    // A model may list an output twice, and the values of one node may share its name.
    std::string name = key.name();
    if (PyDict_Contains(mapping.ptr(), nb::cast(name).ptr()) == 1 && names.has(key)) continue;
    for (int repeat = 1; PyDict_Contains(mapping.ptr(), nb::cast(name).ptr()) == 1; ++repeat) {
      name = key.name() + ':' + std::to_string(repeat);
    }
    mapping[nb::cast(name)] = convert(tensor);
    names.names.emplace_back(key, std::move(name));
  }
  mapping.attr("_names") = std::move(names);
  return mapping;
}

}  // namespace

ValueKey to_key(nb::handle key) {
  if (std::string name; nb::try_cast(key, name)) return name;
  if (nb::isinstance<Value>(key)) {
    const auto value = nb::cast<Value>(key);
    const WithoutGil unlocked;
    return value;
  }
  throw nb::type_error(nb::str("expected a name or a Value, got {!r}").format(key).c_str());
}

nb::dict copy_of_mapping(nb::handle mapping) {
  if (!nb::isinstance<nb::dict>(mapping) && !nb::hasattr(mapping, "keys")) {
    throw nb::type_error("expected a mapping from names or values, such as {\"x\": array}");
  }
  nb::dict items;
  if (PyDict_Update(items.ptr(), mapping.ptr()) != 0) throw nb::python_error();
  for (const auto [key, item] : items) {
    if (!is_array(item)) items[key] = nb::getattr(item, "__headrace_value__", item);
  }
  return items;
}

TensorMap to_tensor_map(nb::handle mapping, Sharing sharing, const Stream* stream,
                        const InputTypes& inputs) {
  std::vector<TensorMap::Entry> entries;
  for_each_item(mapping, [&](const ValueKey& key, nb::handle data) {
    // As in ONNX Runtime, a feed of None is left out, whatever its name.
    if (data.is_none() && sharing == Sharing::read) return;
    const auto input = is_array(data) ? inputs.end() : inputs.find(key.name());
    const auto plain_type = input == inputs.end() ? std::nullopt : std::optional(input->second);
    try {
      entries.emplace_back(key, to_tensor(data, sharing, stream, plain_type));
    } catch (const Error& error) {
      throw Error(error.code(), '"' + key.name() + "\": " + error.what());
    }
  });
  return TensorMap(std::move(entries));
}

nb::object to_arrays(const Results& results) { return to_results(results, to_array); }

Hinted<"headrace.typing.Results[Tensor]"> to_tensors(const Results& results) {
  return to_results(results, [](const Tensor& tensor) { return nb::cast(tensor); });
}

void bind_result_names(nb::module_& module) {
  nb::class_<ResultNames>(module, "_ResultNames")
      .def("name_of", &ResultNames::name_of, nb::call_guard<WithoutGil>());
}

}  // namespace headrace::python
