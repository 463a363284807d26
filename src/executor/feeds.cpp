#include "executor/feeds.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/text.hpp"

namespace headrace::detail {

std::size_t find_placeholder(std::span<const Placeholder> placeholders, const NameIndex& names,
                             const ValueKey& key) {
  const std::size_t found = find_key(placeholders, names, key, &Placeholder::key);
  if (found == placeholders.size()) {
    const auto is_namesake = [&](const Placeholder& each) { return each.info.name == key.name(); };
    if (std::ranges::any_of(placeholders, is_namesake))
      reject("the feed \"{}\" is keyed by a value of another graph; use its name", key.name());
    std::vector<std::string_view> required;
    for (const Placeholder& each : placeholders) {
      if (!each.default_data) required.push_back(each.info.name);
    }
    reject("\"{}\" is not an input of this graph, whose inputs are: {}", key.name(),
           quoted_list(required, std::identity()));
  }
  return found;
}

std::vector<Tensor> match_feeds(std::span<const Placeholder> placeholders, const NameIndex& names,
                                const Feeds& feeds) {
  std::vector<Tensor> tensors(placeholders.size());
  std::size_t next = 0;
  for (const auto& [key, tensor] : feeds) {
    // Feeds usually come in the order of the placeholders, which saves the look-up.
    const bool in_order = next < placeholders.size() && placeholders[next].key.matches(key);
    const std::size_t index = in_order ? next : find_placeholder(placeholders, names, key);
    next = index + 1;
    const ValueInfo& info = placeholders[index].info;
    if (tensors[index]) reject("input \"{}\" is fed twice", info.name);
    if (!tensor) reject("input \"{}\" is fed a null tensor", info.name);
    if (tensor.dtype() != info.dtype) {
      reject("input \"{}\" has the wrong type: expected {}, got {}", info.name,
             to_string(info.dtype), to_string(tensor.dtype()));
    }
    tensors[index] = tensor;
  }
  return tensors;
}

const Shape& shape_as_read(const ValueInfo& input, const Shape& fed) {
  const Shape& no_axes = made_once([] { return Shape(); });
  return input.shape && input.shape->empty() && fed.element_count() == 1 ? no_axes : fed;
}

void ShapeChecker::check(const Placeholder& placeholder, const Shape& fed) {
  const ValueInfo& info = placeholder.info;
  if (!info.shape) return;
  const Shape& shape = shape_as_read(info, fed);
  const auto fits = [](const Dimension& expected, std::int64_t size) {
    return expected.size().value_or(size) == size;
  };
  if (!std::ranges::equal(*info.shape, shape, fits)) {
    reject("input \"{}\" has the wrong shape: expected {}, got {}", info.name,
           to_string(*info.shape), to_string(shape));
  }
  if (placeholder.names_are_labels) return;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::string& name = (*info.shape)[axis].name();
    if (name.empty()) continue;
    const Binding& first =
        named_sizes_.try_emplace(name, Binding{shape[axis], &info}).first->second;
    if (first.size != shape[axis]) {
      reject("input \"{}\" has the wrong shape: expected {}, got {}, but {} is {} in input \"{}\"",
             info.name, to_string(*info.shape), to_string(shape), name, first.size,
             first.input->name);
    }
  }
}

std::string describe(const ValueInfo& info) {
  return fmt::format("{} {}", to_string(info.dtype),
                     info.shape ? to_string(*info.shape) : "of any shape");
}

}  // namespace headrace::detail
