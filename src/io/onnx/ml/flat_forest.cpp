#include "io/onnx/ml/flat_forest.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "base/limits.hpp"
#include "base/yielding.hpp"

namespace headrace::onnx {
namespace {

using ir::Index;

// Each node before its children, and a subtree's nodes together.
ir::Indices parents_first(const Forest& forest) {
  const Index count = std::ssize(forest.nodes);
  std::vector<Index> parents(count), order, ready;
  for (const Forest::Node& node : forest.nodes) {
    if (node.is_leaf) continue;
    for (const Index child : {node.if_true, node.if_false}) {
      if (child < 0 || child >= count) reject("a tree leads to a node that it does not have");
      ++parents[child];
    }
  }
  for (Index id = count; id-- > 0;) {
    if (parents[id] == 0) ready.push_back(id);
  }
  while (!ready.empty()) {
    const Forest::Node& node = forest.nodes[order.emplace_back(ready.back())];
    ready.pop_back();
    for (const Index child : {node.if_false, node.if_true}) {
      if (!node.is_leaf && --parents[child] == 0) ready.push_back(child);
    }
  }
  if (std::ssize(order) != count) reject("a tree has a cycle");
  return order;
}

/// Makes each node's flat form from those of its children.
template <class Real>
class Flattener {
 public:
  using Flat = FlatForest<Real>;
  using Key = typename Flat::Key;
  using Node = typename Flat::Node;

  Flattener(const Forest& forest, Flat& flat) : forest_(forest), flat_(flat) {}

  void run() {
    std::vector<Made> made(forest_.nodes.size());
    flat_.nodes.resize(forest_.roots.size());
    ir::Indices order = parents_first(forest_);
    std::ranges::reverse(order);
    for (const Index id : order) {
      if (id % 4096 == 0) yield_to_urgent_work();
      const Forest::Node& node = forest_.nodes[id];
      made[id] = node.is_leaf ? leaf(node) : branch(node, made[node.if_true], made[node.if_false]);
    }
    for (std::size_t tree = 0; tree < forest_.roots.size(); ++tree) {
      const Index root = forest_.roots[tree];
      if (root < 0 || root >= std::ssize(made)) reject("a tree has no root");
      place(made[root], tree);
      flat_.longest_walks += made[root].steps;
    }
  }

 private:
  struct Made {
    Node node;
    bool is_leaf = false;
    Index steps = 0;
  };

  void place(const Made& made, std::size_t slot) {
    flat_.nodes[slot] = made.node;
    if (made.is_leaf) flat_.nodes[slot].children = static_cast<std::uint32_t>(slot);
  }

  Made leaf(const Forest::Node& node) {
    const Index first = limits::table_size(std::ssize(flat_.weights));
    const bool adds = Forest::adds(forest_.aggregate);
    for (const Forest::Weight& weight :
         std::span(forest_.weights).subspan(node.first, node.end - node.first)) {
      if (weight.target < 0 || weight.target >= forest_.targets)
        reject("a leaf has a weight for target {} of {}", weight.target, forest_.targets);
      if (!adds || weight.value != 0)
        flat_.weights.push_back({weight.value, static_cast<std::uint32_t>(weight.target), false});
    }
    if (std::ssize(flat_.weights) == first)
      flat_.weights.push_back({0, static_cast<std::uint32_t>(forest_.targets)});
    flat_.weights.back().is_last = true;
    return {{.first_weight = static_cast<std::uint32_t>(first)},
            true,
            1 + std::ssize(flat_.weights) - first};
  }

  Made compare(std::uint32_t column, Key limit, const Made& up_to, const Made& over) {
    const Index children = limits::table_size(std::ssize(flat_.nodes));
    flat_.nodes.resize(children + 2);
    place(up_to, children);
    place(over, children + 1);
    return {{limit, column, static_cast<std::uint32_t>(children)},
            false,
            1 + std::max(up_to.steps, over.steps)};
  }

  std::uint32_t column_of(Index feature, bool nan_is_greatest) {
    if (feature < 0 || feature > limits::elements) reject("a node tests feature {}", feature);
    const auto [entry, is_new] =
        columns_.emplace(std::pair(feature, nan_is_greatest), flat_.columns.size());
    if (is_new) {
      flat_.columns.push_back({feature, nan_is_greatest ? std::numeric_limits<Key>::max()
                                                        : std::numeric_limits<Key>::min()});
      flat_.features = std::max(flat_.features, feature + 1);
    }
    return static_cast<std::uint32_t>(entry->second);
  }

  // The key of the greatest `Real` that is not over `number`, or with `strictly` below it.
  static Key limit_for(double number, bool strictly) {
    const auto nearest = static_cast<Real>(number);
    return Flat::key_of(nearest) - (nearest > number || (strictly && nearest == number) ? 1 : 0);
  }

  // Which of the ranges between the sorted limits a key lies in decides, by a binary search. They
  // take turns at being `outside` and `inside`, and `limits` starts after `skipped` of them.
  Made search(std::uint32_t column, std::span<const Key> limits, std::size_t skipped,
              const Made& outside, const Made& inside) {
    if (limits.empty()) return skipped % 2 == 0 ? outside : inside;
    const std::size_t middle = limits.size() / 2;
    const Made below = search(column, limits.first(middle), skipped, outside, inside);
    return compare(
        column, limits[middle], below,
        search(column, limits.subspan(middle + 1), skipped + middle + 1, outside, inside));
  }

  Made among(Index feature, std::span<const double> members, bool nan_is_inside, const Made& inside,
             const Made& outside) {
    std::vector<Key> keys, limits;
    for (const double member : members) {
      if (static_cast<Real>(member) == member)
        keys.push_back(Flat::key_of(static_cast<Real>(member)));
    }
    std::ranges::sort(keys);
    keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
    for (const Key key : keys) limits.insert(limits.end(), {key - 1, key});
    if (nan_is_inside) limits.push_back(std::numeric_limits<Key>::max() - 1);
    return search(column_of(feature, true), limits, 0, outside, inside);
  }

  Made branch(const Forest::Node& node, const Made& if_true, const Made& if_false) {
    using enum Forest::Test;
    if (node.test == member)
      return among(node.feature,
                   std::span(forest_.members).subspan(node.first, node.end - node.first),
                   node.nan_is_true, if_true, if_false);
    if (node.test == not_equal)
      return among(node.feature, {&node.threshold, 1}, false, if_false, if_true);
    if (node.test == equal || std::isnan(node.threshold))
      return among(node.feature, {&node.threshold, 1}, node.nan_is_true, if_true, if_false);
    const bool low_is_true = node.test == less_equal || node.test == less;
    const Key limit = limit_for(node.threshold, node.test == less || node.test == greater_equal);
    return compare(column_of(node.feature, low_is_true != node.nan_is_true), limit,
                   low_is_true ? if_true : if_false, low_is_true ? if_false : if_true);
  }

  const Forest& forest_;
  Flat& flat_;
  std::map<std::pair<Index, bool>, std::size_t> columns_;
};

}  // namespace

template <class Real>
FlatForest<Real>::FlatForest(const Forest& forest)
    : trees(std::ssize(forest.roots)),
      targets(forest.targets),
      aggregate(forest.aggregate),
      base_values(forest.base_values) {
  if (!base_values.empty() && std::ssize(base_values) != targets)
    reject("it has {} base values for {} targets", base_values.size(), targets);
  base_values.resize(targets);
  Flattener<Real>(forest, *this).run();
  nodes.shrink_to_fit();
  weights.shrink_to_fit();
}

template struct FlatForest<float>;
template struct FlatForest<double>;

}  // namespace headrace::onnx
