// Values that pass from launch to launch as 16-bit mirrors.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels/filter_packing.hpp"
#include "kernels/launch.hpp"
#include "kernels/reference.hpp"

namespace headrace::kernels::test {
namespace {

constexpr double past_f16 = 0x1p17;

class Mirror : public testing::Test {
 protected:
  void SetUp() override {
    if (on_cpu() || !gpu_target()->tensor_cores) GTEST_SKIP() << "the device has no tensor cores";
  }
};

// As a launch leaves it that nobody reads in f32: wrong wherever the mirror counts.
struct MirroredInput {
  MirroredInput(DType type, const Values& values)
      : mirror(type, values), original(DType::f32, escapes(type, values)) {}

  static Values escapes(DType type, Values values) {
    for (double& value : values) {
      if (type == DType::bf16 || std::abs(value) < 65520) value = 77;
    }
    return values;
  }

  Array mirror, original;
};

// Launches the problem with its result's mirror, and expects both to hold what they must.
template <class Problem>
void check_mirrored(const Problem& problem, Operands operands, Slot output,
                    const Expected& expected) {
  const Mirrors& mirrors = problem.mirrors;
  const auto count = std::ssize(expected.values);
  Expected rounded = expected;
  rounded.tolerances.resize(count);
  for (Index place = 0; place < count; ++place) {
    rounded.tolerances[place] +=
        std::abs(expected.values[place]) * roundoff(mirrors.result) + 0x1p-25;
  }
  for_each_target([&](const char* /*target*/) {
    const Array original(DType::f32, Values(count, 99)), mirror(mirrors.result, count);
    operands.resize(Mirrors::operands);
    operands[output] = &original;
    operands[Mirrors::of(output)] = &mirror;
    const std::string name = launch(problem, 1, operands);
    const Values wide = original.values();
    Values values = mirror.values();
    for (Index place = 0; place < count; ++place) {
      if (mirrors.result == DType::f16 && !std::isfinite(values[place]))
        values[place] = wide[place];
    }
    EXPECT_EQ(mismatch(values, rounded), "") << name;
    EXPECT_EQ(mirrors.result_is_read ? mismatch(wide, expected) : "", "") << name;
  });
}

void check_mirrored_product(Index m, Index k, Index n, const Mirrors& mirrors) {
  const Epilogue epilogue{true, true, Epilogue::Activation::clip, -1.5F, HUGE_VALF};
  const MatmulProblem problem{.dtype = DType::f32,
                              .batch = {1},
                              .m = m,
                              .k = k,
                              .n = n,
                              .a_strides = {0, k, 1},
                              .b_strides = {0, 1, k},
                              .format = {mirrors.inputs},
                              .epilogue = epilogue,
                              .rounded = true,
                              .mirrors = mirrors};
  Values a = coarse_values(m * k);
  a.front() = not_a_number;
  a.back() = past_f16;
  const Values b = coarse_values(k * n), bias = coarse_values(n), residual = coarse_values(m * n);
  Expected expected = reference_matmul(problem, a, b);
  apply_epilogue(epilogue, bias, residual, expected);
  const MirroredInput left(mirrors.inputs, a);
  const Array right(mirrors.inputs, b), offsets(DType::f32, bias), addend(DType::f32, residual);
  check_mirrored(problem, {&left.original, &right, &offsets, &addend, nullptr, &left.mirror},
                 GemmSlots::output, expected);
}

TEST_F(Mirror, EachTileOfAProductReadsAndWritesOneAndKeepsWhatF16CannotHold) {
  check_mirrored_product(19, 40, 20, {DType::f16, DType::f16, false});
  const Candidates all;
  check_mirrored_product(135, 328, 132, {DType::f16, DType::f16, false});
}

TEST_F(Mirror, AProductTakesEitherTypeAndAnyWidth) {
  const Candidates all;
  check_mirrored_product(17, 264, 13, {DType::bf16, DType::f16, true});
  check_mirrored_product(16, 72, 20, {DType::f16, DType::bf16, false});
}

TEST_F(Mirror, AGeluThatIsKeptOnlyIn16BitsIsWithinTheirRounding) {
  Values x = random_values(2000, -9, 9);
  x.insert(x.end(), {0, 1e-6, -1e-6, past_f16, -past_f16, infinity, -infinity, not_a_number});
  Expected expected;
  for (const double each : x) {
    const double exact = each == -infinity ? 0 : each * std::erfc(-each / std::sqrt(2)) / 2;
    expected.values.push_back(exact);
    expected.tolerances.push_back(2e-5 * std::abs(exact));
  }
  const Array input(DType::f32, x), one(DType::f32, Values{1});
  const MatmulProblem problem{.dtype = DType::f32,
                              .m = std::ssize(x),
                              .k = 1,
                              .n = 1,
                              .a_strides = {1, 1},
                              .b_strides = {1, 1},
                              .epilogue = {.activation = Epilogue::Activation::gelu},
                              .mirrors = {.result = DType::f16, .result_is_read = false}};
  check_mirrored(problem, {&input, &one}, GemmSlots::output, expected);
}

void check_mirrored_layer(Index groups, Index outputs, const Mirrors& mirrors) {
  constexpr Index inputs = 64;
  FilterProblem filter{DType::f32, inputs, outputs, groups, square_window(3, 2, 1)};
  filter.format = {mirrors.inputs, gpu_filter_layout(filter)};
  const ConvolutionProblem problem{.filter = filter,
                                   .sizes = image_sizes(2, 7, 6, filter.window),
                                   .rounded = true,
                                   .mirrors = mirrors};
  Values image = coarse_values(2 * 7 * 6 * inputs);
  image[image.size() / 2] = 4 * past_f16;
  const Values filters = coarse_values(outputs * inputs / groups * 9);
  Expected expected = reference_convolution(problem, image, filters);
  // cuDNN's sums are stored in the type of its factors.
  for (std::size_t place = 0; place < expected.values.size(); ++place)
    expected.tolerances[place] += std::abs(expected.values[place]) * roundoff(mirrors.inputs);
  const Array given(DType::f32, filters), packed(mirrors.inputs, std::ssize(filters));
  launch(filter, 1, {&given, &packed});
  const MirroredInput input(mirrors.inputs, image);
  const Array whole(DType::f32, image);
  check_mirrored(problem,
                 {is_half(mirrors.inputs) ? &input.original : &whole, &packed, nullptr, nullptr,
                  nullptr, &input.mirror},
                 GemmSlots::output, expected);
}

TEST_F(Mirror, AConvolutionPadsItWithZeros) {
  check_mirrored_layer(2, 32, {DType::f16, DType::f16, true});
  const Candidates all;
  check_mirrored_layer(1, 32, {DType::f16, DType::f16, false});
  check_mirrored_layer(64, 64, {DType::f32, DType::f16, false});
}

// `large` gives an operand that has an element past f16, by its slot.
void check_mirrored_attention(Index depth, const Mirrors& mirrors, std::optional<Slot> large = {}) {
  constexpr Index heads = 2, queries = 37, keys = 70;
  const auto strides = [depth](Index rows) {
    return AttentionProblem::Strides{0, rows * depth, depth, 1};
  };
  const AttentionProblem problem{.heads = heads,
                                 .queries = queries,
                                 .keys = keys,
                                 .depth = depth,
                                 .value_depth = depth,
                                 .scale = 0.5F,
                                 .q = strides(queries),
                                 .k = strides(keys),
                                 .v = strides(keys),
                                 .output = strides(queries),
                                 .declared = mirrors.inputs,
                                 .mirrors = mirrors};
  std::array values{coarse_values(heads * queries * depth), coarse_values(heads * keys * depth),
                    coarse_values(heads * keys * depth)};
  if (large) values[*large][5 * depth] = past_f16;
  // The other factor makes the scores of the large element as telling as the rest.
  if (large && *large != AttentionProblem::value) {
    Values& other = values[1 - *large];
    for (std::size_t place = 0; place < other.size(); place += depth) other[place] *= 0x1p-16;
  }
  Expected expected = reference_attention(problem, values[0], values[1], values[2], {});
  for (std::size_t place = 0; place < expected.values.size(); ++place) {
    expected.tolerances[place] +=
        std::max(1.0, std::abs(expected.values[place])) * roundoff(mirrors.inputs);
  }
  const MirroredInput q(mirrors.inputs, values[0]), k(mirrors.inputs, values[1]),
      v(mirrors.inputs, values[2]);
  check_mirrored(
      problem,
      {&q.original, &k.original, &v.original, nullptr, nullptr, &q.mirror, &k.mirror, &v.mirror},
      AttentionProblem::result, expected);
}

TEST_F(Mirror, AttentionTakesHeadsOfAnyDepth) {
  check_mirrored_attention(24, {DType::f16, DType::bf16, true});
  const Candidates all;
  check_mirrored_attention(24, {DType::f16, DType::f16, false});
  check_mirrored_attention(128, {DType::bf16, DType::bf16, true});
}

TEST_F(Mirror, AttentionKeepsAQueryAKeyOrAValueThatF16CannotHold) {
  const Candidates all;
  for (const Slot large : {AttentionProblem::query, AttentionProblem::key, AttentionProblem::value})
    check_mirrored_attention(32, {DType::f16, DType::f16, false}, large);
}

TEST_F(Mirror, ANormAndAPoolWriteOne) {
  for (const bool is_read : {false, true}) {
    const Mirrors mirrors{.result = DType::f16, .result_is_read = is_read};
    const Candidates all;
    const LayerNormProblem norm{DType::f32, 5, 132, 1e-5, true, mirrors};
    const Values x = random_values(5 * 132);
    Values scale = random_values(132);
    scale[3] = 64 * past_f16;
    const Array input(DType::f32, x), factors(DType::f32, scale);
    Expected normal = reference_layer_norm(norm, x, scale, {});
    for (Index row = 0; row < 5; ++row) normal.tolerances[132 * row + 3] *= scale[3];
    check_mirrored(norm, {&input, &factors}, LayerNormProblem::output, normal);

    const Window window = square_window(2, 2);
    const PoolProblem pool{PoolProblem::Kind::max,       DType::f32, 8,      window,
                           image_sizes(1, 4, 6, window), 0,          mirrors};
    Values pixels = random_values(4 * 6 * 8);
    pixels[9] = past_f16;
    const Array image(DType::f32, pixels);
    check_mirrored(pool, {&image}, PoolProblem::output, reference_pool(pool, pixels));
  }
}

}  // namespace
}  // namespace headrace::kernels::test
