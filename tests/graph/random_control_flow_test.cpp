// Random programs of nested branches, loops and computed sizes, against the same on the host.

#include <array>
#include <numeric>
#include <random>

#include "graph/graph_fixture.hpp"
#include "headrace/control_flow.hpp"

namespace headrace::test {
namespace {

constexpr std::size_t feed_sets = 6;
using Integers = std::vector<std::int64_t>;

/// A list of integers in the graph, and what it must be for each set of feeds.
struct Tracked {
  Value value;
  std::array<Integers, feed_sets> expected;
};

std::int64_t total(const Integers& list) { return std::reduce(list.begin(), list.end()); }

class RandomProgram {
 public:
  explicit RandomProgram(unsigned seed) : random_(seed) {
    for (int index = 0; index < 2; ++index) {
      Tracked input{graph.placeholder("x" + std::to_string(index), DType::i64, {2}), {}};
      for (std::size_t set = 0; set < feed_sets; ++set) {
        input.expected[set] = {below(50), below(50)};
        feeds[set][input.value] = longs(input.expected[set]);
      }
      in_scope_.push_back(input);
    }
  }

  /// Adds some operations, and gives two of the values that are then in scope.
  std::vector<Tracked> block(int operations, int depth) {
    const std::size_t outer = in_scope_.size();
    for (int count = 0; count < operations; ++count) add_operation(depth);
    std::vector<Tracked> results{in_scope_.back(), pick()};
    in_scope_.resize(outer);
    return results;
  }

  Graph graph;
  std::array<Feeds, feed_sets> feeds;

 private:
  std::int64_t below(std::size_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  Tracked pick() { return in_scope_[below(in_scope_.size())]; }

  template <class Compute>
  void add(const Value& value, const Compute& compute) {
    Tracked result{value, {}};
    for (std::size_t set = 0; set < feed_sets; ++set) result.expected[set] = compute(set);
    in_scope_.push_back(std::move(result));
  }

  void add_operation(int depth) {
    const Tracked a = pick(), b = pick();
    const auto shifted = [&](std::size_t set, std::int64_t by) {
      Integers list = a.expected[set];
      for (std::int64_t& each : list) each = (each + by) % 50;
      return list;
    };
    switch (below(depth == 0 ? 4 : 7)) {
      case 0:
        return add(mod(a.value + sum(b.value), 50),
                   [&](std::size_t set) { return shifted(set, total(b.expected[set])); });
      case 1:
        return add(expand(sum(a.value), reshape(mod(sum(b.value), 3) + 1, {1})),
                   [&](std::size_t set) {
                     return Integers(total(b.expected[set]) % 3 + 1, total(a.expected[set]));
                   });
      case 2:
        return add(expand(mod(sum(a.value), 50), shape_of(b.value)), [&](std::size_t set) {
          return Integers(b.expected[set].size(), total(a.expected[set]) % 50);
        });
      case 3: {
        const auto step = [&](const Value&, const std::vector<Value>& states) {
          return LoopStep{{states[0] + sum(b.value)}};
        };
        return add(mod(loop(mod(sum(b.value), 3), {a.value}, step).states[0], 50),
                   [&](std::size_t set) {
                     return shifted(set, total(b.expected[set]) % 3 * total(b.expected[set]));
                   });
      }
      default:
        // Half of the conditions are the same, which the compiler finds out.
        return add_branches(below(2) == 0 ? Tracked(in_scope_.front()) : a, depth);
    }
  }

  void add_branches(const Tracked& decider, int depth) {
    std::array<std::vector<Tracked>, 2> sides;
    const auto side = [&](std::size_t index) {
      return [&, index] {
        sides[index] = block(static_cast<int>(below(4)), depth - 1);
        return std::vector{sides[index][0].value, sides[index][1].value};
      };
    };
    const std::vector<Value> chosen =
        if_else(equal(mod(sum(decider.value), 2), 0), side(0), side(1));
    for (std::size_t index = 0; index < chosen.size(); ++index) {
      add(chosen[index], [&](std::size_t set) {
        return sides[total(decider.expected[set]) % 2][index].expected[set];
      });
    }
  }

  std::mt19937 random_;
  std::vector<Tracked> in_scope_;
};

TEST(RandomControlFlow, GivesWhatTheHostComputes) {
  if (!on_cpu()) GTEST_SKIP() << "programs are cut alike for every device, and it takes many";
  const Context context("cpu");
  for (unsigned seed = 0; seed < 150; ++seed) {
    RandomProgram program(seed);
    const std::vector<Tracked> targets = program.block(14, 3);
    const Executable model = program.graph.compile(context, {targets[0].value, targets[1].value},
                                                   {}, {.optimize = seed % 3 != 0});
    for (std::size_t set = 0; set < feed_sets; ++set) {
      const Results results = model.run(program.feeds[set]);
      for (const Tracked& target : targets) {
        ASSERT_EQ(results.at(target.value).to_vector<std::int64_t>(), target.expected[set])
            << "seed " << seed << ", feeds " << set;
      }
    }
  }
}

}  // namespace
}  // namespace headrace::test
