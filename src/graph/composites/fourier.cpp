// Fourier transforms, as products with tables of roots of unity.

#include "graph/composites/fourier.hpp"

#include <bit>
#include <cmath>

#include "base/limits.hpp"
#include "base/roots.hpp"

namespace headrace::compose {
namespace {

// Up to this length, one product is faster than splitting it.
constexpr Index longest_direct = 256;

/// Signals along the last axis. `imaginary` is null for real ones.
struct Complex {
  Value real, imaginary = {};

  template <class Function>
  Complex each(Function function) const {
    return {function(real), imaginary ? function(imaginary) : Value()};
  }
  Complex conjugate() const { return {real, imaginary ? -imaginary : Value()}; }
  Index length() const { return sizes_of(real).back(); }
};

template <class Product>
Complex complex_product(const Complex& a, const Complex& b, Product times) {
  if (!a.imaginary) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

// exp(-2 pi i exponent(row, column) / order)
Complex roots(const Value& like, Index rows, Index columns, Index order,
              Index (*exponent)(Index, Index)) {
  std::vector<double> cosines(limits::table_size(rows, columns)), sines(rows * columns);
  for (Index index = 0; index < rows * columns; ++index) {
    const auto [cosine, sine] =
        root_of_unity(exponent(index / columns, index % columns) % order, order);
    cosines[index] = cosine;
    sines[index] = sine;
  }
  return {numbers(like, like.dtype(), cosines, {rows, columns}),
          numbers(like, like.dtype(), sines, {rows, columns})};
}

Complex resized(const Complex& x, Index length) {
  return x.each([&](const Value& part) { return pad_axis(part, -1, 0, length - x.length()); });
}

Complex transform(const Complex& x);

// For a length with no factors, by Bluestein's way: a convolution with a chirp.
Complex transform_by_chirp(const Complex& x) {
  const Index length = x.length(),
              padded = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(2 * length)));
  const Complex chirp =
      roots(x.real, 1, length, 2 * length, [](Index, Index step) { return step * step; });
  const Complex filter = chirp.conjugate().each([&](const Value& part) {
    return concat(
               {pad_axis(part, -1, 0, padded - 2 * length + 1), reversed(slice(part, -1, 1), -1)},
               -1) /
           padded;
  });
  const Complex spectrum = complex_product(
      transform(resized(complex_product(x, chirp, multiply), padded)), transform(filter), multiply);
  return complex_product(resized(transform(spectrum.conjugate()).conjugate(), length), chirp,
                         multiply);
}

// Of the rows of a matrix. A long one is laid out as a matrix itself, after Cooley and Tukey.
Complex transform(const Complex& x) {
  const Index count = sizes_of(x.real)[0], length = x.length();
  const auto product = [](Index a, Index b) { return a * b; };
  if (length <= longest_direct)
    return complex_product(x, roots(x.real, length, length, length, product), matmul);
  auto rows = static_cast<Index>(std::sqrt(length));
  while (length % rows != 0) --rows;
  if (rows == 1) return transform_by_chirp(x);
  const Index columns = length / rows;
  const auto turned = [&](const Complex& matrices, Index height, Index width, const Shape& shape) {
    return matrices.each([&](const Value& part) {
      return reshape(transpose(reshape(part, {count, height, width}), {0, 2, 1}), shape);
    });
  };
  const Complex first =
      transform(turned(x, rows, columns, {count * columns, rows})).each([&](const Value& part) {
        return reshape(part, {count, columns, rows});
      });
  const Complex twiddled =
      complex_product(first, roots(x.real, columns, rows, length, product), multiply);
  return turned(transform(turned(twiddled, columns, rows, {count * rows, columns})), rows, columns,
                {count, length});
}

}  // namespace

Value FourierTransform::decompose(const Values& in) const {
  const Indices sizes = sizes_of(in[0]);
  const Value x = in[1] ? in[0] * along(in[1], 0, 2) : in[0];
  const Value rows = reshape(x, {sizes[0] * sizes[1], sizes[2], sizes[3]});
  const Complex signal =
      resized({pick(rows, 2, 0), sizes[3] == 2 ? pick(rows, 2, 1) : Value()}, length);
  const auto scaled = [&](const Value& part) { return part / length; };
  const Complex y = resized(
      inverse ? transform(signal.conjugate()).conjugate().each(scaled) : transform(signal), kept);
  return reshape(stack({y.real, y.imaginary}, 2), {sizes[0], sizes[1], kept, 2});
}

}  // namespace headrace::compose
