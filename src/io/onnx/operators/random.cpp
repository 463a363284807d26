// Each random number is a hash of a key and its own position, so every device gives the same ones.

#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/floats.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

constexpr std::uint64_t golden_step = 0x9E3779B97F4A7C15U;

// The first `digits` bits of the output function of SplitMix64.
Value scrambled(Value bits, int digits) {
  constexpr int last_shift = 31;
  bits = bitwise_xor(bits, shift_right(bits, 30)) * 0xBF58476D1CE4E5B9U;
  bits = bitwise_xor(bits, shift_right(bits, 27)) * 0x94D049BB133111EBU;
  if (digits > last_shift) bits = bitwise_xor(bits, shift_right(bits, last_shift));
  return digits < 64 ? shift_right(bits, 64 - digits) : bits;
}

// SplitMix64's state on the `count`th step from `key`.
Value state_after(const Value& key, const Operand& count) {
  return key + multiply(add(scalar(key, DType::u64, 1), count), golden_step);
}

Value hashed(const Value& key, const Operand& count) {
  return scrambled(state_after(key, count), 64);
}

/// (key, shape): the state for each position. It is the sum of a part for the outer axes and one
/// for the inner, so no tensor of positions is ever stored.
struct RandomStates {
  static constexpr std::size_t shape_operands = 1;
  static ir::Type infer(const ir::Operands& in) { return ir::Expand::infer(in); }
  static Value decompose(const Values& in) {
    constexpr Index least_inner = 256;
    const Indices sizes = sizes_of(expand(in[0], in[1]));
    Indices outer = sizes, inner;
    for (Index axis = std::ssize(sizes); axis-- > 0 && ir::product(inner) < least_inner;)
      inner.insert(inner.begin(), std::exchange(outer[axis], 1));
    const auto count = [&](const Indices& shape) {
      return reshape(cast(iota(integers(in[0], {ir::product(shape)}, {})), DType::u64), shape);
    };
    const Value rows =
        count(outer) * (static_cast<std::uint64_t>(ir::product(inner)) * golden_step);
    return state_after(in[0], count(inner)) + rows;
  }
  HEADRACE_ATTRIBUTES(RandomStates);
};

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
  const Value bits = scrambled(written_out(RandomStates{}, {key, shape}), digits);
  // Processors convert signed integers faster, and vectors of them only in 32 bits.
  const Value whole = cast(bits, digits < 32 ? DType::i32 : DType::i64);
  return cast(whole, at_least_f32(dtype)) * std::ldexp(1.0, -digits);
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

/// (rows of rising limits, rows of values): how many limits but the last each value reaches, by a
/// binary search.
struct CountReached {
  static ir::Type infer(const ir::Operands& /*in*/) { return ir::Type::of_rank(DType::i64, 2); }
  static Value decompose(const Values& in) {
    const Index most = sizes_of(in[0], 2, "input")[1] - 1;
    Value count = expand(scalar(in[0], DType::i64, 0), sizes_of(in[1]));
    for (auto step = static_cast<Index>(std::bit_floor<std::uint64_t>(std::max<Index>(most, 0)));
         step > 0; step /= 2) {
      const Value last = minimum(count + (step - 1), most - 1);
      count = where(less_equal(gather_elements(in[0], last, 1), in[1]), last + 1, count);
    }
    return count;
  }
  HEADRACE_ATTRIBUTES(CountReached);
};

Value import_multinomial(NodeImport& node) {
  const Index count = node.count("sample_size", 1);
  const Value limits = cumulative_sum(softmax(widened(node[0]), 1), 1);
  const Value shape = stack({size_along(limits, 0), integers(limits, {count}, {})}, 0);
  const Value draws = uniform(key_of(node), shape, limits.dtype()) * slice(limits, 1, -1);
  return cast(written_out(CountReached{}, {limits, draws}), node.element_type("dtype", DType::i32));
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
