#include "headrace/tensor_map.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "graph/graph_state.hpp"

namespace headrace {
namespace {

template <class Entries>
auto find(Entries& entries, const ValueKey& key) {
  return std::ranges::find_if(
      entries, [&](const TensorMap::Entry& entry) { return entry.first.matches(key); });
}

ValueKey key_of(const Value& value) {
  const detail::GraphState& state = detail::GraphState::of(value);
  return state.key(state.id(value), value.name());
}

}  // namespace

ValueKey::ValueKey(const Value& value) : ValueKey(key_of(value)) {}

const Tensor& TensorMap::at(const ValueKey& key) const& {
  const auto found = find(entries_, key);
  if (found == entries_.end()) {
    fail(ErrorCode::not_found, "there is no tensor for \"{}\"; there are: {}", key.name(),
         quoted_list(entries_, [](const Entry& entry) { return entry.first.name(); }));
  }
  return found->second;
}

bool TensorMap::contains(const ValueKey& key) const noexcept {
  return find(entries_, key) != entries_.end();
}

Tensor& TensorMap::operator[](const ValueKey& key) {
  const auto found = find(entries_, key);
  return found != entries_.end() ? found->second : entries_.emplace_back(key, Tensor()).second;
}

}  // namespace headrace
