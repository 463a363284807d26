// The optimisers, beside their formulas written out, and files of variables.

#include <thread>

#include "graph/graph_fixture.hpp"
#include "headrace/checkpoint.hpp"
#include "headrace/gradients.hpp"
#include "headrace/npy.hpp"
#include "headrace/optimizers.hpp"
#include "support/outcome.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

class Training : public GraphTest {
 protected:
  static constexpr double start = 1.5, rate = 0.1;
  static constexpr int steps = 5;

  void take_steps(const std::vector<Node>& update, int count = steps) {
    for (int step = 0; step < count; ++step)
      graph.run_async(context.default_stream(), feeds, {}, update);
  }
  double weight_now() const { return numbers(graph.read_variable(w))[0]; }

  Value w = graph.variable("w", floats({start}));
  std::vector<Value> slope = gradients(w * w * w, {w});
  ScratchFolder folder;
};

TEST_F(Training, SgdFollowsItsFormula) {
  for (const SgdOptions& options : std::vector<SgdOptions>{
           {},
           {.momentum = 0.5},
           {.momentum = 0.5, .nesterov = true, .weight_decay = 0.2, .name = "b"}}) {
    graph.write_variable(w, floats({start}));
    take_steps(sgd({w}, slope, rate / 10, options));
    double expected = start, velocity = 0;
    for (int step = 0; step < steps; ++step) {
      const double g = 3 * expected * expected + options.weight_decay * expected;
      velocity = options.momentum * velocity + g;
      expected -= rate / 10 * (options.nesterov ? g + options.momentum * velocity : velocity);
    }
    EXPECT_NEAR(weight_now(), expected, 1e-6);
  }
}

TEST_F(Training, AdamFollowsItsFormulaWithARateThatIsFed) {
  const AdamOptions options{.beta1 = 0.8, .epsilon = 0.01, .weight_decay = 0.3};
  take_steps(adam({w}, slope, input(floats({rate})), options));
  double expected = start, mean = 0, square = 0;
  for (int step = 1; step <= steps; ++step) {
    const double g = 3 * expected * expected;
    mean += (1 - options.beta1) * (g - mean);
    square += (1 - options.beta2) * (g * g - square);
    const double deviation = std::sqrt(square / (1 - std::pow(options.beta2, step)));
    expected *= 1 - rate * options.weight_decay;
    expected -= rate * mean / (1 - std::pow(options.beta1, step)) / (deviation + options.epsilon);
  }
  EXPECT_NEAR(weight_now(), expected, 1e-6);
  EXPECT_TRUE(holds(graph.read_variable(graph.value("adam/steps")), {}, {steps}));
}

TEST_F(Training, ARefusedOptimiserAddsNoVariable) {
  EXPECT_FAILS(adam({w}, {}, rate), invalid_argument, "1 variables, but 0 gradients");
  EXPECT_FAILS(adam({w, w}, {w, w}, rate), invalid_argument, R"("w" is given twice)");
  EXPECT_FAILS(adam({w}, {weight({2})}, rate), invalid_argument, "its gradient is f32 [2]");
  EXPECT_FAILS(adam({w}, slope, -1), invalid_argument, "learning rate");
  EXPECT_FAILS(adam({w}, slope, weight({2})), invalid_argument, "not one floating-point number");
  EXPECT_FAILS(adam({w}, slope, rate, {.beta2 = 1}), invalid_argument, "beta2");
  EXPECT_FAILS(sgd(slope, slope, rate), invalid_argument, "not a variable");
  EXPECT_EQ(graph.variables().size(), 1);
  adam({w}, slope, rate);
  EXPECT_FAILS(adam({w}, slope, rate), invalid_argument, "another name");
  EXPECT_EQ(graph.variables().size(), 4);
}

TEST_F(Training, GoesOnFromAFileAsIfItHadNeverStopped) {
  const std::vector<Node> update = adam({w}, slope, rate);
  take_steps(update);
  save_variables(graph, folder / "state.npz");
  take_steps(update);
  const double unbroken = weight_now();
  load_variables(graph, folder / "state.npz");
  EXPECT_NE(weight_now(), unbroken);
  take_steps(update);
  EXPECT_EQ(weight_now(), unbroken);
}

TEST_F(Training, SavingGivesUpAtItsTimeLimitAndWritesNothing) {
  const Signal gate;
  graph.run_async(context.create_stream(), {}, {}, {graph.assign(w, w + 1)},
                  RunDescriptor().wait_for(gate, 1));
  EXPECT_FAILS(save_variables(graph, folder / "a.npz", {}, std::chrono::milliseconds(1)), timeout,
               "a.npz", "pending");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  gate.signal(1);
  save_variables(graph, folder / "a.npz", {}, std::chrono::minutes(1));
  EXPECT_TRUE(agrees(load_npz(folder / "a.npz").at("w"), floats({start + 1})));
}

TEST_F(Training, SavingAndReadingDoNotWaitForTheLegacyStream) {
  const Signal gate;
  for (const Context& each : {context, default_context()}) each.legacy_stream().wait(gate, 1);
  EXPECT_NO_THROW(save_variables(graph, folder / "a.npz", {}, std::chrono::seconds(30)));
  EXPECT_EQ(weight_now(), start);
  gate.signal(1);
}

TEST_F(Training, AFileThatDoesNotFitChangesNothingAndSaysWhy) {
  const Value b = graph.variable("b", floats({1, 2}));
  graph.variable("c", floats({1}));
  graph.variable("d", floats({1}));
  save_npz(folder / "a.npz", {{"w", floats({9})}, {"b", floats({9})}, {"c", longs({9})}});
  EXPECT_FAILS(load_variables(graph, folder / "a.npz"), invalid_argument,
               R"("b" is f32 [1], but the variable is f32 [2])", R"("c" is i64)",
               R"("d" is missing)");
  EXPECT_FAILS(load_variables(graph, folder / "a.npz", {w, graph.value("d")}), not_found, "\"d\"");
  EXPECT_EQ(weight_now(), start);
  load_variables(graph, folder / "a.npz", {w});
  EXPECT_EQ(weight_now(), 9);
  EXPECT_TRUE(holds(graph.read_variable(b), {2}, {1, 2}));
}

TEST_F(Training, AFullDiskLeavesTheFileThatWasThere) {
  graph.variable("large", noise({100'000}));
  save_variables(graph, folder / "a.npz", {w});
  const std::string before = folder.read("a.npz");
  Status status;
  const auto save = [&] {
    status = test::outcome_of([&] { save_variables(graph, folder / "a.npz"); });
  };
  if (!with_file_size_limit(4096, save)) GTEST_SKIP() << "this system cannot limit a file's size";
  EXPECT_TRUE(test::is_failure(status, ErrorCode::io_error, {"a.npz", "File too large"}));
  EXPECT_EQ(folder.read("a.npz"), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST_F(Training, ABFloat16VariableSurvivesItsFile) {
  const Value half = graph.variable("half", noise<BFloat16>({5}));
  const Tensor before = graph.read_variable(half);
  save_variables(graph, folder / "a.npz");
  graph.write_variable(half, Tensor::zeros(DType::bf16, {5}));
  load_variables(graph, folder / "a.npz");
  EXPECT_TRUE(agrees(graph.read_variable(half), before, 0));
}

TEST_F(Training, AFileHoldsTheValuesOfOneStep) {
  const Value twin = graph.variable("twin", floats({start}));
  const Executable step =
      graph.compile(context, {}, {graph.assign(w, w + 1), graph.assign(twin, twin + 1)});
  const std::jthread stepper([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) step.run({});
  });
  for (int count = 0; count < 20; ++count) {
    save_variables(graph, folder / "a.npz");
    const TensorMap saved = load_npz(folder / "a.npz");
    EXPECT_TRUE(agrees(saved.at("w"), saved.at("twin"), 0));
  }
}

}  // namespace
}  // namespace headrace::test
