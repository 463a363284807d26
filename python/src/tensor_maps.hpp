// Feeds and results, from and to Python's mappings.
#pragma once

#include <string>
#include <unordered_map>

#include "arrays.hpp"
#include "headrace/tensor_map.hpp"
#include "headrace/value.hpp"

namespace headrace::python {

using FeedMap = Hinted<"headrace.typing.Feeds">;
using ArrayResults = Hinted<"headrace.typing.Results[numpy.typing.NDArray[typing.Any]]">;
using InputTypes = std::unordered_map<std::string, DType>;

/// From a `Value` or a name.
ValueKey to_key(nb::handle key);
/// A copy, since converting an item may let another thread change the original. An `OrtValue` is
/// replaced by what it holds.
nb::dict copy_of_mapping(nb::handle mapping);
template <class Function>
void for_each_item(nb::handle mapping, const Function& function) {
  const nb::dict items = copy_of_mapping(mapping);
  for (const auto [key, item] : items) function(to_key(key), item);
}

/// Lists and numbers take the type of the input of their name, if it is in `inputs`.
TensorMap to_tensor_map(nb::handle mapping, Sharing sharing, const Stream* stream,
                        const InputTypes& inputs = {});
nb::object to_arrays(const Results& results);
Hinted<"headrace.typing.Results[Tensor]"> to_tensors(const Results& results);

/// Binds the class by which Python's `Results` finds the name of a `Value`.
void bind_result_names(nb::module_& module);

}  // namespace headrace::python
