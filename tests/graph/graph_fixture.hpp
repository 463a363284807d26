#pragma once

#include <algorithm>
#include <limits>

#include "headrace/graph.hpp"
#include "headrace/ops.hpp"
#include "support/tensors.hpp"
#include "support/test_device.hpp"

namespace headrace::test {

constexpr float infinity = std::numeric_limits<float>::infinity();

/// A graph whose inputs are made together with their feeds.
class GraphTest : public ::testing::Test {
 protected:
  /// A placeholder of the tensor's own shape, unless another is given.
  Value input(const Tensor& tensor, const std::optional<SymbolicShape>& shape = {}) {
    Value value = graph.placeholder("input" + std::to_string(feeds.size()), tensor.dtype(),
                                    shape.value_or(tensor.shape()));
    feeds[value] = tensor;
    return value;
  }
  Value weight(const Shape& shape, double low = -1, double high = 1) {
    return graph.constant(noise(shape, low, high));
  }
  /// A constant of that type.
  Value stored(DType dtype, const Tensor& values) {
    const Value rounded = cast(graph.constant(values), dtype);
    return graph.constant(graph.run({}, {rounded}).at(rounded));
  }

  /// Runs the targets on the device under test, and unoptimised on the CPU. It expects the same of
  /// both, and gives the first result.
  Tensor evaluate(const std::vector<Value>& targets, double tolerance = 2e-5) {
    const Results fast = graph.compile(context, targets).run(feeds);
    const Results plain =
        graph.compile(Context("cpu"), targets, {}, {.optimize = false}).run(feeds);
    for (const Value& target : targets)
      EXPECT_TRUE(agrees(fast.at(target), plain.at(target), tolerance)) << target.name();
    return fast.at(targets.front());
  }
  Tensor evaluate(const Value& target, double tolerance = 2e-5) {
    return evaluate(std::vector{target}, tolerance);
  }

  PlanSummary plan(const std::vector<Value>& targets, const CompileOptions& options = {}) {
    std::vector<std::pair<ValueKey, Shape>> shapes;
    for (const auto& [key, tensor] : feeds) shapes.emplace_back(key, tensor.shape());
    return graph.compile(context, targets, {}, options).prepare(shapes);
  }

  /// How many launches the targets take, after checking that they come out right.
  std::size_t launches(const std::vector<Value>& targets) {
    evaluate(targets);
    return plan(targets).launches.size();
  }
  /// The same, counting only those whose kernel's name holds `kernel`.
  std::ptrdiff_t launches_of(std::string_view kernel, const std::vector<Value>& targets) {
    evaluate(targets);
    return std::ranges::count_if(plan(targets).launches, [&](const PlanSummary::Launch& launch) {
      return launch.kernel.find(kernel) != std::string::npos;
    });
  }

  Context context{test_device()};
  Graph graph;
  Feeds feeds;
};

}  // namespace headrace::test
