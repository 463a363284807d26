#pragma once

#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "base/dispatch.hpp"
#include "headrace/error.hpp"
#include "headrace/tensor.hpp"
#include "support/patience.hpp"

namespace headrace::test {

inline Tensor floats(std::vector<float> values, Shape shape) {
  return Tensor::from(std::move(values), std::move(shape));
}
inline Tensor floats(std::vector<float> values) { return Tensor::from(std::move(values)); }
inline Tensor longs(std::vector<std::int64_t> values, Shape shape) {
  return Tensor::from(std::move(values), std::move(shape));
}
inline Tensor longs(std::vector<std::int64_t> values) { return Tensor::from(std::move(values)); }

/// Uniform from `low` to `high`, and different on each call of one test.
template <class T = float>
Tensor noise(const Shape& shape, double low = -1, double high = 1) {
  static std::mt19937 generator(7);
  std::vector<T> values(shape.element_count());
  for (T& value : values)
    value = static_cast<T>(std::uniform_real_distribution(low, high)(generator));
  return Tensor::from(std::move(values), shape);
}

/// The elements, whatever their type.
inline std::vector<double> numbers(const Tensor& tensor) {
  return dispatch(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    std::vector<double> values;
    for (const T value : tensor.to_vector<T>()) {
      values.push_back(static_cast<double>(
          static_cast<std::conditional_t<std::is_arithmetic_v<T>, T, float>>(value)));
    }
    return values;
  });
}

/// Each element must be within `tolerance` times the larger of 1 and its size, or be the same NaN
/// or infinity.
inline ::testing::AssertionResult holds(const Tensor& actual, const Shape& shape,
                                        const std::vector<double>& expected,
                                        double tolerance = 1e-6) {
  if (actual.shape() != shape) {
    return ::testing::AssertionFailure()
           << "the shape is " << to_string(actual.shape()) << ", not " << to_string(shape);
  }
  const std::vector<double> values = numbers(actual);
  if (values.size() != expected.size())
    return ::testing::AssertionFailure() << "the count is " << values.size();
  for (std::size_t index = 0; index < values.size(); ++index) {
    const double got = values[index];
    const double want = expected[index];
    const bool near =
        std::isfinite(want) && std::abs(got - want) <= tolerance * std::max(1.0, std::abs(want));
    if (!near && got != want && !(std::isnan(got) && std::isnan(want))) {
      return ::testing::AssertionFailure()
             << "element " << index << " is " << got << ", not " << want;
    }
  }
  return ::testing::AssertionSuccess();
}

inline ::testing::AssertionResult agrees(const Tensor& actual, const Tensor& expected,
                                         double tolerance = 2e-5) {
  if (actual.dtype() != expected.dtype())
    return ::testing::AssertionFailure() << "the types differ";
  return holds(actual, expected.shape(), numbers(expected), tolerance);
}

/// Whether `action` throws an `Error` with that code, whose message holds `text`.
inline ::testing::AssertionResult fails(ErrorCode code, std::string_view text,
                                        const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code &&
        std::string_view(error.what()).find(text) != std::string_view::npos) {
      return ::testing::AssertionSuccess();
    }
    return ::testing::AssertionFailure()
           << "it threw " << to_string(error.code()) << ": " << error.what();
  }
  return ::testing::AssertionFailure() << "it threw nothing";
}

inline ::testing::AssertionResult rejects(std::string_view text,
                                          const std::function<void()>& action) {
  return fails(ErrorCode::invalid_argument, text, action);
}

}  // namespace headrace::test
