#include "headrace/control_flow.hpp"

#include <atomic>
#include <random>

#include "graph/graph_fixture.hpp"
#include "headrace/custom_operator.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

using Values = std::vector<Value>;

class ControlFlow : public GraphTest {
 protected:
  static Tensor flag(bool value) { return Tensor::from(std::vector<bool>{value}, Shape()); }
  static Tensor count(std::int64_t value) { return longs({value}, Shape()); }

  /// Copies its input, and counts how often it is planned and computed.
  Value counted(const Value& x) {
    const auto shape = [this](const std::vector<Shape>& in) {
      ++plannings;
      return in[0];
    };
    const auto compute = [this](const CustomTile& tile) {
      ++computations;
      std::ranges::copy(tile.input<float>(0), tile.output<float>().begin());
    };
    return custom({.name = "counted", .shape = shape, .compute = compute}, {x});
  }

  std::atomic<int> plannings = 0, computations = 0;
};

TEST_F(ControlFlow, RunsOnlyTheChosenBranchWhoseShapeMayDiffer) {
  const Value x = input(floats({1, 2, 3})), place = input(count(7)), condition = input(flag(true));
  const Value y = if_else(
      condition, [&] { return Values{x * 2}; }, [&] { return Values{gather(x, place)}; })[0];
  EXPECT_TRUE(holds(evaluate(y), {3}, {2, 4, 6}));
  feeds[condition] = flag(false);
  EXPECT_FAILS(evaluate(y), invalid_argument, "gather", "7");
  feeds[place] = count(1);
  EXPECT_TRUE(holds(evaluate(y), {}, {2}));
}

TEST_F(ControlFlow, ABranchThatDoesNotFitTheShapesIsNoErrorUnlessItIsTaken) {
  const Value x = input(noise({2, 3}), SymbolicShape{"rows", 3});
  const Value single = equal(slice(shape_of(x), 0, 0, 1), 1);
  const Value y =
      if_else(single, [&] { return Values{squeeze(x, {0})}; }, [&] { return Values{-x}; })[0];
  EXPECT_EQ(evaluate(y).shape(), Shape({2, 3}));
  EXPECT_TRUE(plan({y}).complete);
  feeds[x] = noise({1, 3});
  EXPECT_EQ(evaluate(y).shape(), Shape({3}));
}

TEST_F(ControlFlow, ALoopCarriesStatesThatMayGrowAndCollectsEachStep) {
  const Value x = input(floats({1, 2})), steps = input(count(3));
  const LoopResults results = loop(steps, {x, x}, [&](const Value& step, const Values& states) {
    const Value sum = states[0] + x * cast(step, DType::f32);
    return LoopStep{{sum, concat({states[1], slice(sum, 0, 0, 1)}, 0)}, {sum}};
  });
  EXPECT_TRUE(holds(evaluate(results.states[1]), {5}, {1, 2, 1, 2, 4}));
  EXPECT_TRUE(holds(evaluate(results.collected[0] + 1), {3, 2}, {2, 3, 3, 5, 5, 9}));
  feeds[steps] = count(0);
  EXPECT_TRUE(holds(evaluate(results.states[0]), {2}, {1, 2}));
  EXPECT_EQ(evaluate(results.collected[0]).shape(), Shape({0, 2}));
}

TEST_F(ControlFlow, LoopsAndBranchesNest) {
  // The lengths of the Collatz sequences from 5, 6 and 7.
  const Value starts = input(longs({5, 6, 7}));
  const LoopResults outer = loop(3, {starts}, [&](const Value& index, const Values& kept) {
    const LoopResults inner = loop(unlimited_steps, {gather(starts, index), index},
                                   [](const Value& step, const Values& states) {
                                     const Value& n = states[0];
                                     const Value next = if_else(
                                         equal(mod(n, 2), 0), [&] { return Values{n / 2}; },
                                         [&] { return Values{n * 3 + 1}; })[0];
                                     return LoopStep{{next, step + 1}, {}, greater(next, 1)};
                                   });
    return LoopStep{kept, {inner.states[1]}};
  });
  EXPECT_TRUE(holds(evaluate(outer.collected[0]), {3}, {5, 8, 16}));
}

TEST_F(ControlFlow, ALoopUsesWeightsFromAroundIt) {
  const Value x = input(noise({2, 24})), matrix = transpose(weight({24, 24}));
  const Value looped = loop(2, {x}, [&](const Value&, const Values& states) {
                         return LoopStep{{tanh(matmul(states[0], matrix))}};
                       }).states[0];
  EXPECT_TRUE(
      agrees(evaluate(looped), evaluate(tanh(matmul(tanh(matmul(x, matrix)), matrix))), 1e-5));
}

TEST_F(ControlFlow, MoreWaysThroughBranchesThanPlansAreKeptAllGiveTheirResults) {
  if (!on_cpu()) GTEST_SKIP() << "the plans are kept alike on every device, and it takes many";
  constexpr int depth = 14;
  const Value bits = input(count(0));
  Value x = input(floats({0}));
  for (int bit = 0; bit < depth; ++bit) {
    const Value is_set = not_equal(bitwise_and(bits + cast(sum(x), DType::i64) * 0, 1 << bit), 0);
    x = if_else(is_set, [&] { return Values{x + (1 << bit)}; }, [&] { return Values{x}; })[0];
  }
  const Executable model = graph.compile(context, {x});
  for (std::int64_t number = 0; number < 300; ++number) {
    feeds[bits] = count(number * 53);
    ASSERT_TRUE(holds(model.run(feeds).at(x), {1}, {static_cast<double>(number * 53)}));
  }
}

TEST_F(ControlFlow, EachSideOfEachConditionIsPlannedOnceWhateverTheOthersDo) {
  constexpr int branches = 20;
  const Value x = input(floats({0}));
  Value in_a_row = x, side_by_side = x;
  Values conditions;
  for (int branch = 0; branch < branches; ++branch) {
    const auto add_bit = [&](const Value& to) {
      return if_else(
          conditions.back(), [&] { return Values{counted(to) + (1 << branch)}; },
          [&] { return Values{counted(to)}; })[0];
    };
    conditions.push_back(input(flag(true)));
    in_a_row = add_bit(in_a_row);
    side_by_side = side_by_side + add_bit(x);
  }
  for (const Value& y : {in_a_row, side_by_side}) {
    const Executable model = graph.compile(context, {y});
    const auto run = [&](std::uint32_t bits) {
      for (int branch = 0; branch < branches; ++branch)
        feeds[conditions[branch]] = flag((bits >> branch & 1) != 0);
      EXPECT_TRUE(holds(model.run(feeds).at(y), {1}, {static_cast<double>(bits)}));
    };
    run(0);
    run((1 << branches) - 1);
    plannings = 0;
    std::mt19937 random(1);
    for (int round = 0; round < 10; ++round) run(random() % (1 << branches));
    EXPECT_EQ(plannings, 0);
  }
}

TEST_F(ControlFlow, ABranchRunsOnceForResultsThatAreNeededAtDifferentTimes) {
  const Value x = input(floats({1, 0, 2})), condition = input(flag(true));
  const Value late = sum(cast(non_zero(x), DType::f32));
  const auto both = [&] {
    const Value shared = counted(x);
    return Values{shared + 1, shared * late};
  };
  const Values first = if_else(condition, both, [&] { return Values{x, x}; });
  // The same condition again, after a value that depends on the first branch.
  const Value between = sum(cast(non_zero(first[0]), DType::f32));
  const Value y = if_else(
      condition, [&] { return Values{x * late + between}; },
      [&] { return Values{x - between}; })[0];
  const Executable model = graph.compile(context, {y, first[1]});
  const Results taken = model.run(feeds);
  EXPECT_TRUE(holds(taken.at(y), {3}, {5, 3, 7}));
  EXPECT_TRUE(holds(taken.at(first[1]), {3}, {2, 0, 4}));
  feeds[condition] = flag(false);
  EXPECT_TRUE(holds(model.run(feeds).at(y), {3}, {-1, -2, 0}));
  EXPECT_EQ(computations, 1);
}

TEST_F(ControlFlow, BranchesThatShareAValueMayHaveOtherWorkBetweenThem) {
  const Value x = input(floats({1, 2})), condition = input(flag(true));
  const auto square_plus = [&](const Value& term) {
    return if_else(
        condition, [&] { return Values{x * x + term}; }, [&] { return Values{term}; })[0];
  };
  const Value doubled = loop(2, {square_plus(x)}, [](const Value&, const Values& states) {
                          return LoopStep{{states[0] * 2}};
                        }).states[0];
  const Value y = square_plus(doubled);
  EXPECT_TRUE(holds(evaluate(y), {2}, {9, 28}));
  feeds[condition] = flag(false);
  EXPECT_TRUE(holds(evaluate(y), {2}, {4, 8}));
}

TEST_F(ControlFlow, SizesPassFromOneBranchToTheShapesOfALaterOne) {
  const Value x = input(floats({1, 2})), first = input(flag(true)), second = input(flag(true));
  const auto maybe_twice = [](const Value& condition, const Value& value) {
    return if_else(
        condition, [&] { return Values{concat({value, value}, 0)}; },
        [&] { return Values{value}; })[0];
  };
  const Value a = maybe_twice(first, x), b = maybe_twice(second, a);
  const Value y = expand(b, concat({shape_of(a), shape_of(b)}, 0));
  EXPECT_EQ(evaluate(y).shape(), Shape({4, 8}));
  feeds[first] = flag(false);
  EXPECT_EQ(evaluate(y).shape(), Shape({2, 4}));
}

TEST_F(ControlFlow, AValueFromOutsideThatOnlyOneBranchReadsIsComputedOnlyForIt) {
  const Value x = input(floats({1})), condition = input(flag(false));
  const Value bad = gather(counted(x) * 2, graph.constant(longs({7})));
  const Value y =
      if_else(condition, [&] { return Values{bad + x}; }, [&] { return Values{-x}; })[0];
  EXPECT_TRUE(holds(evaluate(y), {1}, {-1}));
  EXPECT_EQ(computations, 0);
  feeds[condition] = flag(true);
  EXPECT_FAILS(evaluate(y), invalid_argument, "7");
}

TEST_F(ControlFlow, AFailingValueOfConstantsAloneStaysInItsBranch) {
  const Value x = input(floats({1})), outer = input(flag(false)), inner = input(flag(true));
  const auto nested = [&] {
    const Value bad = gather(graph.constant(floats({1})), graph.constant(longs({7})));
    return if_else(inner, [&] { return Values{bad + x}; }, [&] { return Values{bad}; });
  };
  const Value y = if_else(outer, nested, [&] { return Values{-x}; })[0];
  EXPECT_TRUE(holds(evaluate(y), {1}, {-1}));
  feeds[outer] = flag(true);
  EXPECT_FAILS(evaluate(y), invalid_argument, "7");
}

TEST_F(ControlFlow, AnEndlessLoopStopsAtItsDeadline) {
  const Value x = input(count(0));
  const Value y = loop(unlimited_steps, {x}, [](const Value&, const Values& states) {
                    return LoopStep{{states[0] + 1}};
                  }).states[0];
  const Executable model = graph.compile(context, {y});
  RunDescriptor descriptor;
  descriptor.deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
  EXPECT_FAILS(model.run(feeds, descriptor), timeout);
}

TEST_F(ControlFlow, NamesWhatIsWrong) {
  const Value x = input(floats({1, 2})), condition = input(flag(true));
  const auto same = [&] { return Values{x}; };
  EXPECT_FAILS(if_else(x, same, same), invalid_argument, "if_else", "one bool", "f32");
  EXPECT_FAILS(if_else(condition, same, [&] { return Values{x, x}; }), invalid_argument, "1 and 2");
  EXPECT_FAILS(if_else(condition, same, [&] { return Values{condition}; }), invalid_argument,
               "types differ");
  EXPECT_FAILS(loop(1, {x}, [&](const Value& step, const Values&) { return LoopStep{{step}}; }),
               invalid_argument, "type of a state");

  Value leaked;
  const LoopResults growing = loop(2, {x}, [&](const Value&, const Values& states) {
    leaked = concat({states[0], x}, 0);
    return LoopStep{{leaked}, {leaked}};
  });
  EXPECT_FAILS(evaluate(growing.collected[0]), invalid_argument, "step 1", "[4]", "[6]");
  EXPECT_FAILS(evaluate(leaked), invalid_argument, "body", "outside");
}

}  // namespace
}  // namespace headrace::test
