#include "kernels/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace headrace::kernels::test {
namespace {

// Roundings add up like a random walk, so the error of a sum goes with the square root of the count
// of its terms times their norm. The factor puts the bound many deviations out.
class Sum {
 public:
  void add(double term) {
    value_ += term;
    squares_ += term * term;
    ++count_;
  }
  double value() const { return value_; }
  double tolerance(DType dtype) const {
    return 4 * roundoff(dtype) * (std::sqrt(count_) + 1) * (std::sqrt(squares_) + std::abs(value_));
  }

 private:
  double value_ = 0, squares_ = 0, count_ = 0;
};

void append(Expected& expected, double value, double tolerance) {
  expected.values.push_back(value);
  expected.tolerances.push_back(tolerance);
}

double activate(const Epilogue& epilogue, double x) {
  switch (epilogue.activation) {
      // clang-format off
    case Epilogue::Activation::clip: return std::clamp<double>(x, epilogue.low, epilogue.high);
    case Epilogue::Activation::gelu: return reference_function(ScalarOp::gelu, x);
    case Epilogue::Activation::gelu_tanh: return reference_function(ScalarOp::gelu_tanh, x);
    case Epilogue::Activation::tanh: return std::tanh(x);
    case Epilogue::Activation::sigmoid: return reference_function(ScalarOp::sigmoid, x);
    case Epilogue::Activation::silu: return x * reference_function(ScalarOp::sigmoid, x);
    case Epilogue::Activation::hard_swish: return x * std::clamp(x / 6 + 0.5, 0.0, 1.0);
    case Epilogue::Activation::leaky_relu: return x < 0 ? x * epilogue.slope : x;
    default: return x;
      // clang-format on
  }
}

// Calls `visit(tap, y, x)` for the window of an output pixel, padding included.
template <class Visit>
void for_each_tap(const Window& window, const ImageSizes& sizes, Index pixel, Visit visit) {
  const Index top = pixel / sizes.output[1] % sizes.output[0] * window.stride[0];
  const Index left = pixel % sizes.output[1] * window.stride[1];
  for (Index row = 0; row < window.size[0]; ++row) {
    for (Index column = 0; column < window.size[1]; ++column) {
      visit(row * window.size[1] + column, top + row * window.dilation[0] - window.pad_begin[0],
            left + column * window.dilation[1] - window.pad_begin[1]);
    }
  }
}

// The number of the input pixel at (y, x) in the image of an output pixel, or -1 in the padding.
Index input_pixel(const ImageSizes& sizes, Index pixel, Index y, Index x) {
  if (y < 0 || y >= sizes.input[0] || x < 0 || x >= sizes.input[1]) return -1;
  return (pixel / sizes.output[0] / sizes.output[1] * sizes.input[0] + y) * sizes.input[1] + x;
}

Values log_softmax(Values scores) {
  double max = -infinity;
  long double sum = 0;
  for (const double score : scores) max = std::max(max, score);
  for (const double score : scores) sum += std::exp(score - max);
  for (double& score : scores) score = score - max - static_cast<double>(std::log(sum));
  return scores;
}

}  // namespace

double reference_function(ScalarOp op, double x) {
  switch (op) {
      // clang-format off
    case ScalarOp::negate: return -x;
    case ScalarOp::abs: return std::abs(x);
    case ScalarOp::sign: return x == 0 || std::isnan(x) ? x : std::copysign(1, x);
    case ScalarOp::relu: return x < 0 ? 0 : x;
    case ScalarOp::floor: return std::floor(x);
    case ScalarOp::ceil: return std::ceil(x);
    case ScalarOp::round: return std::nearbyint(x);
    case ScalarOp::sqrt: return std::sqrt(x);
    case ScalarOp::reciprocal: return 1 / x;
    case ScalarOp::exp: return std::exp(x);
    case ScalarOp::log: return std::log(x);
    case ScalarOp::sin: return std::sin(x);
    case ScalarOp::cos: return std::cos(x);
    case ScalarOp::tan: return std::tan(x);
    case ScalarOp::asin: return std::asin(x);
    case ScalarOp::acos: return std::acos(x);
    case ScalarOp::atan: return std::atan(x);
    case ScalarOp::sinh: return std::sinh(x);
    case ScalarOp::cosh: return std::cosh(x);
    case ScalarOp::asinh: return std::asinh(x);
    case ScalarOp::acosh: return std::acosh(x);
    case ScalarOp::atanh: return std::atanh(x);
    case ScalarOp::log1p: return std::log1p(x);
    case ScalarOp::expm1: return std::expm1(x);
    case ScalarOp::tanh: return std::tanh(x);
    case ScalarOp::erf: return std::erf(x);
    case ScalarOp::sigmoid: return 1 / (1 + std::exp(-x));
    case ScalarOp::is_nan: return std::isnan(x);
    case ScalarOp::is_inf: return std::isinf(x);
    default: break;
      // clang-format on
  }
  if (x == -infinity) return 0;
  if (op == ScalarOp::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

Expected reference_matmul(const MatmulProblem& problem, const Values& a, const Values& b) {
  const std::size_t rank = problem.batch.size();
  const Extents a_starts = offsets(problem.batch, problem.a_strides);
  const Extents b_starts = offsets(problem.batch, problem.b_strides);
  Expected expected;
  for (std::size_t batch = 0; batch < a_starts.size(); ++batch) {
    for (Index row = 0; row < problem.m; ++row) {
      std::vector<Sum> sums(problem.n);
      for (Index k = 0; k < problem.k; ++k) {
        const double left =
            a[a_starts[batch] + row * problem.a_strides[rank] + k * problem.a_strides[rank + 1]];
        const double* right = &b[b_starts[batch] + k * problem.b_strides[rank]];
        for (Index i = 0; i < problem.n; ++i)
          sums[i].add(left * right[i * problem.b_strides.back()]);
      }
      for (const Sum& sum : sums) append(expected, sum.value(), sum.tolerance(problem.dtype));
    }
  }
  return expected;
}

Expected reference_convolution(const ConvolutionProblem& problem, const Values& input,
                               const Values& filters) {
  const FilterProblem& filter = problem.filter;
  const ImageSizes& sizes = problem.sizes;
  const Index depth = filter.input_channels / filter.groups;
  const Index taps = filter.window.size[0] * filter.window.size[1];
  Expected expected;
  for (Index pixel = 0; pixel < sizes.batch * sizes.output[0] * sizes.output[1]; ++pixel) {
    std::vector<Sum> sums(filter.output_channels);
    for_each_tap(filter.window, sizes, pixel, [&](Index tap, Index y, Index x) {
      const Index source = input_pixel(sizes, pixel, y, x);
      for (Index channel = 0; source >= 0 && channel < filter.output_channels; ++channel) {
        const Index group = channel / (filter.output_channels / filter.groups);
        Sum sum = sums[channel];
        for (Index i = 0; i < depth; ++i) {
          sum.add(input[source * filter.input_channels + group * depth + i] *
                  filters[(channel * depth + i) * taps + tap]);
        }
        sums[channel] = sum;
      }
    });
    for (const Sum& sum : sums) append(expected, sum.value(), sum.tolerance(filter.dtype));
  }
  return expected;
}

void apply_epilogue(const Epilogue& epilogue, const Values& bias, const Values& residual,
                    Expected& sums) {
  if (epilogue == Epilogue{}) return;
  for (std::size_t i = 0; i < sums.values.size(); ++i) {
    const double offset = epilogue.bias ? bias[i % bias.size()] : 0;
    const double addend = epilogue.residual ? residual[i] : 0;
    const double size = std::abs(sums.values[i]) + std::abs(offset) + std::abs(addend);
    sums.values[i] = activate(epilogue, sums.values[i] + offset + addend);
    // No activation is steeper than 1.5. One that maps infinity to a number does so exactly.
    sums.tolerances[i] =
        std::isfinite(size) ? 1.5 * sums.tolerances[i] + 8 * roundoff(DType::f32) * (size + 1) : 0;
  }
}

Expected reference_pool(const PoolProblem& problem, const Values& input) {
  const ImageSizes& sizes = problem.sizes;
  Expected expected;
  for (Index i = 0; i < sizes.batch * sizes.output[0] * sizes.output[1] * problem.channels; ++i) {
    const Index pixel = i / problem.channels;
    Sum sum;
    double max = -infinity, count = 0;
    for_each_tap(problem.window, sizes, pixel, [&](Index /*tap*/, Index y, Index x) {
      if (const Index source = input_pixel(sizes, pixel, y, x); source >= 0) {
        const double value = input[source * problem.channels + i % problem.channels];
        sum.add(value);
        max = std::isnan(value) ? value : std::max(max, value);
        ++count;
      } else if (problem.kind == PoolProblem::Kind::average_with_padding) {
        count += y < sizes.input[0] + problem.window.pad_end[0] &&
                 x < sizes.input[1] + problem.window.pad_end[1];
      }
    });
    if (problem.kind == PoolProblem::Kind::max) {
      append(expected, max, 0);
    } else {
      append(expected, sum.value() / count, sum.tolerance(problem.dtype) / count);
    }
  }
  return expected;
}

Expected reference_attention(const AttentionProblem& problem, const Values& q, const Values& k,
                             const Values& v, const Values& mask) {
  Expected expected;
  for (Index row = 0; row < problem.batch * problem.heads * problem.queries; ++row) {
    const Index query = row % problem.queries, head = row / problem.queries;
    const auto at = [&](const Values& values, const auto& strides, Index i, Index j,
                        Index sharers = 1) {
      return values[head / problem.heads * strides[0] +
                    head % problem.heads / sharers * strides[1] + i * strides[2] + j * strides[3]];
    };
    Values weights(problem.keys);
    double score_error = 16 * roundoff(DType::f32);
    for (Index key = 0; key < problem.keys; ++key) {
      Sum score;
      for (Index i = 0; i < problem.depth; ++i) {
        score.add(problem.scale * at(q, problem.q, query, i) *
                  at(k, problem.k, key, i, problem.sharers));
      }
      score_error = std::max(score_error, score.tolerance(DType::f32));
      weights[key] = score.value() + (problem.mask ? at(mask, *problem.mask, query, key) : 0);
    }
    weights = log_softmax(weights);
    for (double& weight : weights) {
      weight = problem.zero_nan_probabilities && std::isnan(weight) ? 0 : std::exp(weight);
    }
    for (Index i = 0; i < problem.value_depth; ++i) {
      Sum sum;
      double size = 0;
      for (Index key = 0; key < problem.keys; ++key) {
        const double value = at(v, problem.v, key, i, problem.sharers);
        sum.add(weights[key] * value);
        size += weights[key] * std::abs(value);
      }
      append(expected, sum.value(), sum.tolerance(DType::f32) + 2 * score_error * size);
    }
  }
  return expected;
}

Expected reference_reduce(const ReduceProblem& problem, const Values& input) {
  const bool largest = problem.op == ReduceOp::max || problem.op == ReduceOp::arg_max;
  const auto length = static_cast<double>(problem.length);
  Expected expected;
  for (Index i = 0; i < problem.outer * problem.inner; ++i) {
    const Index first = i / problem.inner * problem.length * problem.inner + i % problem.inner;
    long double sum = 0;
    double size = 0, product = 1, extreme = largest ? -infinity : infinity;
    for (Index row = 0; row < problem.length; ++row) {
      const double value = input[first + row * problem.inner];
      sum += value;
      size += std::abs(value);
      product *= value;
      if (std::isnan(value) || (largest ? value > extreme : value < extreme)) extreme = value;
    }
    Index place = -1;
    for (Index row = 0; row < problem.length && (place < 0 || problem.last_index); ++row) {
      const double value = input[first + row * problem.inner];
      if (value == extreme || std::isnan(value)) place = row;
    }
    // The bound does not grow with the length in f32, where sums are made in levels.
    const double error = roundoff(problem.dtype) * (problem.dtype == DType::f32 ? 32 : length);
    const double mean = static_cast<double>(sum) / length;
    if (problem.op == ReduceOp::sum) {
      append(expected, static_cast<double>(sum), error * size);
    } else if (problem.op == ReduceOp::mean) {
      append(expected, is_floating(problem.dtype) ? mean : std::trunc(mean), error * size / length);
    } else if (problem.op == ReduceOp::product) {
      append(expected, product, error * std::abs(product));
    } else {
      append(expected, problem.op >= ReduceOp::arg_min ? static_cast<double>(place) : extreme, 0);
    }
  }
  return expected;
}

Expected reference_softmax(const SoftmaxProblem& problem, const Values& input) {
  Expected expected{input, input};
  for (Index i = 0; i < problem.outer * problem.inner; ++i) {
    const Index first = i / problem.inner * problem.length * problem.inner + i % problem.inner;
    Values line(problem.length);
    for (Index row = 0; row < problem.length; ++row) line[row] = input[first + row * problem.inner];
    line = log_softmax(line);
    for (Index row = 0; row < problem.length; ++row) {
      // Subtracting the maximum rounds, and exp turns that absolute error into a relative one.
      const double error = roundoff(problem.dtype) * (32 + 4 * std::min(-line[row], 1e30));
      const double weight = std::exp(line[row]);
      expected.values[first + row * problem.inner] = problem.log ? line[row] : weight;
      expected.tolerances[first + row * problem.inner] =
          problem.log ? error : error * weight + 2e-38;
    }
  }
  return expected;
}

Expected reference_layer_norm(const LayerNormProblem& problem, const Values& input,
                              const Values& scale, const Values& bias) {
  Expected expected;
  for (Index row = 0; row < problem.rows; ++row) {
    const double* values = &input[row * problem.length];
    const auto length = static_cast<double>(problem.length);
    double mean = 0, variance = 0;  // The mean is measured from the first value.
    for (Index i = 0; i < problem.length; ++i) mean += (values[i] - values[0]) / length;
    if (!problem.centred) mean = -values[0];
    for (Index i = 0; i < problem.length; ++i)
      variance += std::pow(values[i] - values[0] - mean, 2);
    for (Index i = 0; i < problem.length; ++i) {
      const double normal =
          (values[i] - values[0] - mean) / std::sqrt(variance / length + problem.epsilon);
      append(expected, normal * (scale.empty() ? 1 : scale[i]) + (bias.empty() ? 0 : bias[i]),
             (problem.dtype == DType::f32 ? 16 : 256) * roundoff(problem.dtype) *
                 (std::abs(normal) + 1));
    }
  }
  return expected;
}

Expected reference_scan(const ScanProblem& problem, const Values& input) {
  Expected expected{input, input};
  for (Index i = 0; i < problem.outer * problem.inner; ++i) {
    Sum sum;
    for (Index step = 0; step < problem.length; ++step) {
      const Index row = problem.reverse ? problem.length - 1 - step : step;
      const Index at =
          (i / problem.inner * problem.length + row) * problem.inner + i % problem.inner;
      if (!problem.exclusive) sum.add(input[at]);
      expected.values[at] = sum.value();
      expected.tolerances[at] = sum.tolerance(problem.dtype);
      if (problem.exclusive) sum.add(input[at]);
    }
  }
  return expected;
}

Window square_window(Index size, Index stride, Index padding, Index dilation) {
  return {
      {size, size}, {stride, stride}, {dilation, dilation}, {padding, padding}, {padding, padding}};
}

Window random_window() {
  Window window;
  for (int axis = 0; axis < 2; ++axis) {
    window.size[axis] = random_index(2, 5);
    window.stride[axis] = random_index(1, 3);
    window.dilation[axis] = random_index(1, 2);
    window.pad_begin[axis] = random_index(0, window.size[axis] - 1);
    window.pad_end[axis] = random_index(0, window.size[axis] - 1);
  }
  return window;
}

ImageSizes image_sizes(Index batch, Index height, Index width, const Window& window,
                       bool partial_windows) {
  ImageSizes sizes{.batch = batch, .input = {height, width}};
  for (int axis = 0; axis < 2; ++axis) {
    const Index room = sizes.input[axis] + window.pad_begin[axis] + window.pad_end[axis] -
                       (window.size[axis] - 1) * window.dilation[axis] - 1;
    sizes.output[axis] =
        (room + (partial_windows ? window.stride[axis] - 1 : 0)) / window.stride[axis] + 1;
  }
  return sizes;
}

}  // namespace headrace::kernels::test
