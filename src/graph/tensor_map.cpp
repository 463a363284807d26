#include "headrace/tensor_map.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "graph/graph_state.hpp"

namespace headrace {
namespace {

// A larger map has an index: a hash table with linear probing, which holds each entry's position
// plus one, once under its name and once under its handle.
constexpr std::size_t most_unindexed = 16;

std::array<std::size_t, 2> hashes_of(std::string_view name, int id) {
  return {std::hash<std::string_view>()(name), static_cast<std::size_t>(id) * 0x9E3779B1U};
}

ValueKey key_of(const Value& value) {
  const detail::GraphState& state = detail::GraphState::of(value);
  return state.key(state.id(value), value.name());
}

}  // namespace

ValueKey::ValueKey(const Value& value) : ValueKey(key_of(value)) {}

TensorMap::TensorMap(std::vector<Entry> entries) : entries_(std::move(entries)) { index_from(0); }

void TensorMap::index_from(std::size_t first) {
  if (size() <= most_unindexed) return;
  if (index_.size() < 4 * size()) {
    index_.assign(std::bit_ceil(4 * size()), 0);
    first = 0;
  }
  for (std::size_t position = first; position < size(); ++position) {
    const ValueKey& key = entries_[position].first;
    const std::array hashes = hashes_of(key.name_, key.id_);
    for (std::size_t slot : std::span(hashes).first(key.graph_ != 0 ? 2 : 1)) {
      while (index_[slot & (index_.size() - 1)] != 0) ++slot;
      index_[slot & (index_.size() - 1)] = static_cast<std::uint32_t>(position + 1);
    }
  }
}

std::size_t TensorMap::find(const ValueKey& key) const noexcept {
  const auto matches = [&](const Entry& entry) { return entry.first.matches(key); };
  if (index_.empty()) return std::ranges::find_if(entries_, matches) - entries_.begin();
  std::size_t found = size();
  for (std::size_t slot : hashes_of(key.name_, key.id_)) {
    for (; index_[slot & (index_.size() - 1)] != 0; ++slot) {
      const std::size_t position = index_[slot & (index_.size() - 1)] - 1;
      if (position < found && matches(entries_[position])) found = position;
    }
  }
  return found;
}

const Tensor& TensorMap::at(const ValueKey& key) const& {
  const std::size_t found = find(key);
  if (found == size()) {
    fail(ErrorCode::not_found, "there is no tensor for \"{}\"; there are: {}", key.name(),
         quoted_list(entries_, [](const Entry& entry) { return entry.first.name(); }));
  }
  return entries_[found].second;
}

bool TensorMap::contains(const ValueKey& key) const noexcept { return find(key) != size(); }

Tensor& TensorMap::operator[](const ValueKey& key) {
  const std::size_t found = find(key);
  if (found == size()) {
    entries_.emplace_back(key, Tensor());
    try {
      index_from(found);
    } catch (...) {
      entries_.pop_back();
      throw;
    }
  }
  return entries_[found].second;
}

}  // namespace headrace
