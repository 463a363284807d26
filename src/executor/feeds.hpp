#pragma once

// Checks of what a run is given, with messages in the user's terms.

#include <map>
#include <span>
#include <string>

#include "graph/graph_state.hpp"

namespace headrace::detail {

/// The place of the placeholder that a key means. Throws, listing those there are.
std::size_t find_placeholder(std::span<const Placeholder> placeholders, const ValueKey& key);

/// The tensor for each placeholder, or null if it is not fed. Checks names and element types.
std::vector<Tensor> match_feeds(std::span<const Placeholder> placeholders, const Feeds& feeds);

/// The shape that a feed is read with. An input of rank 0 takes any tensor of one element.
const Shape& shape_as_read(const ValueInfo& input, const Shape& fed);

/// Checks the shapes of one run's feeds, each against its placeholder and all against each other.
class ShapeChecker {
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
std::string describe(const ValueInfo& info);

}  // namespace headrace::detail
