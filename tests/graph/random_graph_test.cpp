// Seeded random graphs. Views, layouts and rewrites must never change a result, so each graph is
// compared with a run of its nodes one at a time, where every value lies row-major in its own
// tensor.

#include <numeric>

#include "graph/graph_fixture.hpp"

namespace headrace::test {
namespace {

// One operator, with its weights fixed, as a function of the values that it reads.
using Step = std::function<Value(const Value&, const Value&)>;

class Generator {
 public:
  explicit Generator(unsigned seed) : random_(seed) {}

  std::int64_t below(std::size_t limit) { return static_cast<std::int64_t>(random_() % limit); }

  /// The second operand has the first's shape.
  Step step(const Shape& shape) {
    while (true) {
      if (Step made = below(2) == 0 ? computation(shape) : rearrangement(shape)) return made;
    }
  }

 private:
  static Value fixed(const Value& beside, const Tensor& tensor) {
    return beside.graph().constant(tensor);
  }

  Step computation(const Shape& shape) {
    const std::int64_t axis = below(shape.size());
    const bool keep = below(2) == 0 || shape.size() == 1;
    Shape broadcast(std::vector(shape.begin() + axis, shape.end()));
    for (std::int64_t& size : broadcast) size = below(2) == 0 ? 1 : size;
    const Tensor parameter = noise(broadcast);
    switch (below(12)) {
      case 0:
        return [](auto a, auto b) { return a + b; };
      case 1:
        return [](auto a, auto b) { return tanh(a * b); };
      case 2:
        return [](auto a, auto) { return relu(a); };
      case 3:
        return [=](auto a, auto) { return a + fixed(a, parameter); };
      case 4:
        return [=](auto a, auto) { return fixed(a, parameter) * a; };
      case 5:
        return [=](auto a, auto) { return softmax(a, axis); };
      case 6:
        return [=](auto a, auto) { return mean(a, {axis}, keep); };
      case 7:
        return [=](auto a, auto) { return layer_norm(a, {}, {}, {axis, 0.1}); };
      case 8:
        return [=](auto a, auto) { return cumulative_sum(a, axis) * 0.3; };
      case 9:
        return [w = noise({shape.back(), 1 + below(6)}, -0.5, 0.5)](auto a, auto) {
          return matmul(a, fixed(a, w));
        };
      case 10:
        return shape.size() < 2 ? Step() : [](auto a, auto b) { return attention(a, b, b); };
      default:
        return convolution_step(shape);
    }
  }

  Step convolution_step(const Shape& shape) {
    if (shape.size() != 3 && shape.size() != 4) return {};
    const std::int64_t groups = below(3) == 0 ? shape[1] : 1;
    const std::int64_t reach = below(2);
    Shape sizes{groups * (1 + below(3)), shape[1] / groups};
    sizes.resize(shape.size(), 2 * reach + 1);
    const ConvolutionOptions options{.strides = Axes(shape.size() - 2, 1 + below(2)),
                                     .padding = Axes(shape.size() - 2, reach),
                                     .groups = groups};
    return [=, filters = noise(sizes, -0.3, 0.3)](auto a, auto) {
      return convolution(a, fixed(a, filters), {}, options);
    };
  }

  Step rearrangement(const Shape& shape) {
    const std::int64_t axis = below(shape.size());
    const bool small = shape.element_count() < 500;
    Axes order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    switch (below(7)) {
      case 0:
        return [=](auto a, auto) { return transpose(a, order); };
      case 1:
        return
            [sizes = factorise(shape.element_count())](auto a, auto) { return reshape(a, sizes); };
      case 2:
        return [=, start = below(shape[axis]), step = 1 + below(2)](auto a, auto) {
          return slice(a, axis, start, 999, step);
        };
      case 3:
        return [=](auto a, auto) { return slice(a, axis, -1, -9999, -1); };
      case 4:
        return small ? [=](auto a, auto b) { return concat({a, b}, axis); } : Step();
      case 5:
        return small
                   ? [=](auto a,
                         auto) { return pad(a, Axes(order.size(), 1), Axes(order.size(), 0), 0.5); }
                   : Step();
      default: {
        if (!small || shape.size() > 3) return {};
        Shape sizes = shape;
        sizes.insert(sizes.begin() + axis, 2);
        return [=](auto a, auto) { return expand(unsqueeze(a, {axis}), sizes); };
      }
    }
  }

  Shape factorise(std::int64_t count) {
    Shape sizes(std::vector<std::int64_t>(1 + below(4), 1));
    for (std::int64_t factor = 2; count > 1; ++factor) {
      for (; count % factor == 0; count /= factor) sizes[below(sizes.size())] *= factor;
    }
    return sizes;
  }

  std::mt19937 random_;
};

Tensor run_alone(const Step& step, const Tensor& a, const Tensor& b) {
  Graph graph;
  const Value y = step(graph.placeholder("a", DType::f32, a.shape()),
                       graph.placeholder("b", DType::f32, b.shape()));
  return graph.compile(default_context(), {y}, {}, {.optimize = false})
      .run({{"a", a}, {"b", b}})
      .at(y);
}

TEST_F(GraphTest, RandomGraphsMatchTheirNodesRunOneAtATime) {
  // A GPU compiles a few new kernels for each graph.
  const unsigned graphs = on_cpu() ? 1500 : 12;
  for (unsigned seed = 0; seed < graphs && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Generator generator(seed);
    graph = Graph();
    feeds = {};
    std::vector tensors{noise({1 + generator.below(2), 1 + generator.below(4),
                               1 + generator.below(6), 1 + generator.below(6)})};
    std::vector values{seed % 2 == 0 ? input(tensors[0])
                                     : input(tensors[0], {{"n", tensors[0].shape()[1], "h", "w"}})};
    for (int count = 0; count < 10; ++count) {
      const std::size_t a =
          values.size() - 1 - (generator.below(4) == 0 ? generator.below(values.size()) : 0);
      std::size_t b = generator.below(values.size());
      while (tensors[b].shape() != tensors[a].shape()) b = (b + 1) % values.size();
      const Step step = generator.step(tensors[a].shape());
      values.push_back(step(values[a], values[b]));
      tensors.push_back(run_alone(step, tensors[a], tensors[b]));
    }
    EXPECT_TRUE(agrees(evaluate({values.back(), values[generator.below(values.size())]}, 2e-4),
                       tensors.back(), 2e-4));
  }
}

}  // namespace
}  // namespace headrace::test
