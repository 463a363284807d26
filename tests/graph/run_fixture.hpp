#pragma once

#include "graph/graph_fixture.hpp"

namespace headrace::test {

class Runs : public ::testing::Test {
 protected:
  Feeds feed(std::vector<float> values) const { return {{x, floats(std::move(values))}}; }
  RunDescriptor gated() const { return RunDescriptor().wait_for(gate, 1); }
  void TearDown() override { gate.signal(1); }

  /// Work that would take minutes, in small tiles.
  Value endless() {
    Value product = expand(sum(x), {2048, 2048});
    for (int layer = 0; layer < 500; ++layer) product = tanh(matmul(product, product));
    return product;
  }

  Context context{test_device()};
  Stream stream = context.create_stream({.non_blocking = true});
  Stream other = context.create_stream({.non_blocking = true});
  Signal gate;
  Graph graph;
  Value x = graph.placeholder("x", DType::f32, {"n"});
  Value doubled = (x * 2).named("doubled");
  Value index = graph.placeholder("index", DType::i64, {1});
  Value picked = gather(x, index);
  Value w = graph.variable("w", floats({1, 2}));
};

}  // namespace headrace::test
