#pragma once

// Checks of what a run is given, with messages in the user's terms.

#include <algorithm>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <unordered_map>

#include "graph/graph_state.hpp"
#include "headrace/export.hpp"

namespace headrace::detail {

/// The position of each name in a list of placeholders or targets.
using NameIndex = std::unordered_map<std::string, std::size_t>;

/// The position of the item whose key matches, or the number of items. It searches only for what
/// `names` lacks, such as a value that was renamed after compiling.
template <class Items, class KeyOf = std::identity>
std::size_t find_key(const Items& items, const NameIndex& names, const ValueKey& key,
                     KeyOf key_of = {}) {
  const auto matches = [&](const auto& item) { return std::invoke(key_of, item).matches(key); };
  const auto named = names.find(key.name());
  if (named != names.end() && matches(items[named->second])) return named->second;
  return std::ranges::find_if(items, matches) - items.begin();
}

/// The position of the placeholder that a key means. Throws, listing those there are.
std::size_t find_placeholder(std::span<const Placeholder> placeholders, const NameIndex& names,
                             const ValueKey& key);

/// The tensor for each placeholder, or null if it is not fed. Checks names and element types.
std::vector<Tensor> match_feeds(std::span<const Placeholder> placeholders, const NameIndex& names,
                                const Feeds& feeds);

/// The shape that a feed is read with. An input of rank 0 takes any tensor of one element.
const Shape& shape_as_read(const ValueInfo& input, const Shape& fed);

/// Checks the shapes of one run's feeds, each against its placeholder and all against each other.
class HEADRACE_GRAPH_INTERNAL ShapeChecker {
 public:
  /// `placeholder` must outlive the checker.
  void check(const Placeholder& placeholder, const Shape& fed);

 private:
  struct Binding {
    std::int64_t size = 0;
    const ValueInfo* input = nullptr;
  };
  std::map<std::string_view, Binding> named_sizes_;
};

/// "f32 [batch,3]"
HEADRACE_GRAPH_INTERNAL std::string describe(const ValueInfo& info);

}  // namespace headrace::detail
