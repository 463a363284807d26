// Each random number is a hash of a key and its own position, so every device gives the same ones.

#include <bit>
#include <numbers>

#include "base/floats.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

// The output function of SplitMix64, on the `count`th step from `key`.
Value hashed(const Value& key, const Operand& count) {
  Value bits = key + multiply(add(scalar(key, DType::u64, 1), count), 0x9E3779B97F4A7C15U);
  bits = bitwise_xor(bits, shift_right(bits, 30)) * 0xBF58476D1CE4E5B9U;
  bits = bitwise_xor(bits, shift_right(bits, 27)) * 0x94D049BB133111EBU;
  return bitwise_xor(bits, shift_right(bits, 31));
}

// With a seed, the same in each run; without, new in each. It differs between the steps of a loop.
Value key_of(NodeImport& node, double seed, bool seeded) {
  detail::GraphState& graph = node.around().graph;
  Value key = seeded ? hashed(node.scalar(DType::u64, 0), std::bit_cast<std::uint64_t>(seed))
                     : hashed(hashed(graph.value(graph.entropy()), 0), graph.program.size());
  for (const Value& step : node.around().steps) key = hashed(key, cast(step, DType::u64));
  return key;
}

Value key_of(NodeImport& node) {
  return key_of(node, node.real("seed", 0), node.find("seed") != nullptr);
}

// From 0 up to 1, in steps that the type holds exactly.
Value uniform(const Value& key, const Value& shape, DType dtype) {
  if (!is_floating(dtype)) reject("expected a floating-point type, got {}", to_string(dtype));
  const int digits = detail::traits_of(dtype).precision;
  const Value bits = shift_right(hashed(key, cast(iota(product(shape)), DType::u64)), 64 - digits);
  return reshape(cast(bits, at_least_f32(dtype)) / (std::uint64_t{1} << digits), shape);
}

// By the transform of Box and Muller.
Value normal(const Value& key, const Value& shape, DType dtype) {
  const auto draw = [&](int index) {
    return uniform(hashed(key, index), shape, is_floating(dtype) ? at_least_f32(dtype) : dtype);
  };
  return sqrt(-2 * log(1 - draw(0))) * cos(draw(1) * (2 * std::numbers::pi));
}

Operator distribution(bool is_normal, bool like_input) {
  return Operator([=](NodeImport& node) {
    const Value key = key_of(node),
                shape = like_input ? shape_of(node[0]) : integers(key, node.required("shape").ints);
    const DType dtype = node.element_type("dtype", like_input ? node[0].dtype() : DType::f32);
    if (is_normal)
      return as(normal(key, shape, dtype) * node.real("scale", 1) + node.real("mean", 0), dtype);
    const double low = node.real("low", 0);
    return as(uniform(key, shape, dtype) * (node.real("high", 1) - low) + low, dtype);
  });
}

Value import_multinomial(NodeImport& node) {
  const Index count = node.count("sample_size", 1);
  const Value limits = cumulative_sum(softmax(widened(node[0]), 1), 1);
  const Value shape = stack({size_along(limits, 0), integers(limits, {count}, {})}, 0);
  const Value draws = uniform(key_of(node), shape, limits.dtype()) * slice(limits, 1, -1);
  const Value passed = less_equal(unsqueeze(slice(limits, 1, 0, -1), {1}), unsqueeze(draws, {2}));
  return sum(cast(passed, node.element_type("dtype", DType::i32)), {2});
}

Values import_dropout(NodeImport& node) {
  node.ignore("ratio");
  if (node.opset() < 7) node.ignore("is_test");
  const Index seed = node.integer("seed", 0);
  const Value x = node[0];
  if (!node.maybe(2) || scalar_of(node[2]) == 0.0) {
    const Value kept = scalar(x, node.opset() >= 10 ? DType::boolean : x.dtype(), 1);
    return {x, node.has_output(1) ? expand(kept, shape_of(x)) : Value()};
  }
  const DType wide = wide_type(x);
  const Value ratio = where(node[2], node.maybe(1) ? as(node[1], wide) : scalar(x, wide, 0.5), 0);
  const Value key = key_of(node, static_cast<double>(seed), node.find("seed") != nullptr);
  const Value kept = greater_equal(uniform(key, shape_of(x), wide), ratio);
  return {as(where(kept, widened(x) / (1 - ratio), 0), x.dtype()), kept};
}

}  // namespace

void add_random_operators(OperatorTable& table) {
  table["RandomUniform"] = distribution(false, false);
  table["RandomUniformLike"] = distribution(false, true);
  table["RandomNormal"] = distribution(true, false);
  table["RandomNormalLike"] = distribution(true, true);
  table["Bernoulli"] = Operator([](NodeImport& node) {
    const Value chance = widened(node[0]);
    return as(less(uniform(key_of(node), shape_of(chance), chance.dtype()), chance),
              node.element_type("dtype", node[0].dtype()));
  });
  table["Multinomial"] = Operator(import_multinomial);
  table["Dropout"] = Operator(import_dropout);
}

}  // namespace headrace::onnx
