// Fourier transforms, as products with tables of roots of unity, and the windows that go with them.

#include <bit>
#include <cmath>
#include <numbers>

#include "base/limits.hpp"
#include "graph/api/windows.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

constexpr double turn = 2 * std::numbers::pi;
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
    const Index step = exponent(index / columns, index % columns) % order;
    const double angle = -turn * static_cast<double>(step) / static_cast<double>(order);
    // Those on the axes are exact.
    const auto settled = [&](double part) {
      return 4 * step % order == 0 ? std::round(part) : part;
    };
    cosines[index] = settled(std::cos(angle));
    sines[index] = settled(std::sin(angle));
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

// `x` ends in [samples, 1 or 2]. A length of 0 stands for the default.
Value fourier(const Value& x, Index length, bool inverse, bool one_sided) {
  const Indices sizes = sizes_of(x), batch = part_of(sizes, 0, std::ssize(sizes) - 2);
  const Index samples = sizes.rbegin()[1], parts = sizes.back();
  if (length == 0) length = inverse && one_sided ? 2 * (samples - 1) : samples;
  if ((parts != 1 && parts != 2) || length < 1 || length > limits::table / 4)
    reject("cannot take a transform of length {} of {}", length, ir::describe_sizes(sizes));
  const Value rows = reshape(widened(x), {ir::product(batch), samples, parts});
  Complex signal{pick(rows, 2, 0), parts == 2 ? pick(rows, 2, 1) : Value()};
  const Index half = length / 2 + 1;
  if (inverse && one_sided) {
    // Each frequency also stands for its mirror image, unless it is that.
    std::vector<double> weights(half, 2);
    weights.front() = 1;
    if (length % 2 == 0) weights.back() = 1;
    signal = resized(signal, half).each([&](const Value& part) {
      return part * numbers(x, rows.dtype(), weights, {half});
    });
  }
  signal = resized(signal, length);
  Complex y = inverse ? transform(signal.conjugate()).conjugate().each([&](const Value& part) {
    return part / length;
  })
                      : transform(signal);
  if (one_sided && !inverse) y = resized(y, half);
  const Value both =
      one_sided && inverse ? unsqueeze(y.real, {2}) : stack({y.real, y.imaginary}, 2);
  return as(reshape(both, joined({batch, part_of(sizes_of(both), 1)})), x.dtype());
}

/// (signal, optional length, optional axis)
struct Dft {
  Index usual_axis = -2;
  bool inverse = false, one_sided = false;

  static constexpr std::size_t shape_operands = 1;
  Value decompose(const Values& in) const {
    const Index axis = axis_of(in[0], integer_of(in[2], usual_axis));
    if (axis == rank_of(in[0]) - 1)
      reject("the last axis holds the parts of complex numbers, and no signal");
    if (integer_of(in[1], 1) < 1) reject("dft_length is {}", integer_of(in[1]));
    return move_axis(fourier(move_axis(in[0], axis, -2), integer_of(in[1]), inverse, one_sided), -2,
                     axis);
  }
  HEADRACE_ATTRIBUTES(Dft, usual_axis, inverse, one_sided);
};

Value import_dft(NodeImport& node) {
  const Index axis = node.opset() >= 20 ? -2 : node.integer("axis", 1);
  return composite(Dft{axis, node.flag("inverse"), node.flag("onesided")}, node.inputs(1, 3));
}

/// (signal, optional window, step, optional frame length)
struct Stft {
  bool one_sided = true;

  static constexpr std::size_t shape_operands = 2;
  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[0].dtype, 4); }
  Value decompose(const Values& in) const {
    // One of PyTorch's exporters leaves the last axis out.
    const Value signal = widened(rank_of(in[0]) == 2 ? unsqueeze(in[0], {2}) : in[0]);
    const Index samples = sizes_of(signal, 3, "signal")[1];
    const Index length = integer_of(in[3], in[1] ? sizes_of(in[1], 1, "window")[0] : samples);
    if (length < 1) reject("the frame length is {}", length);
    const ir::Window window{.strides = {integer_of(in[2])}};
    const Value frames =
        unfold(signal, 1, window.resolve(Indices{samples}, Indices{length}).front());
    return as(fourier(in[1] ? frames * along(widened(in[1]), 0, 2) : frames, 0, false, one_sided),
              in[0].dtype());
  }
  HEADRACE_ATTRIBUTES(Stft, one_sided);
};

Value import_stft(NodeImport& node) {
  return composite(Stft{node.flag("onesided", true)},
                   {node[0], node.maybe(2), node[1], node.maybe(3)});
}

// first - second cos(x) + third cos(2 x)
Value cosine_window(NodeImport& node, double first, double second, double third) {
  const Value size = as(reshape(node[0], Shape()), DType::i64);
  const DType dtype = node.element_type("output_datatype", DType::f32),
              wide = dtype == DType::f64 ? dtype : DType::f32;
  const Value angle =
      cast(iota(size), wide) * (turn / cast(node.flag("periodic", true) ? size : size - 1, wide));
  return as(first - cos(angle) * second + cos(angle * 2) * third, dtype);
}

Value import_mel_weights(NodeImport& node) {
  const DType dtype = node.element_type("output_datatype", DType::f32);
  const Value bands = as(reshape(node[0], Shape()), DType::i64),
              length = as(reshape(node[1], Shape()), DType::i64);
  const auto wide = [](const Value& x) { return cast(x, DType::f64); };
  // The scale's own factor cancels out.
  const Value low = log1p(wide(node[3]) / 700), high = log1p(wide(node[4]) / 700);
  const Value hertz = expm1(wide(iota(bands + 2)) * ((high - low) / wide(bands + 2)) + low) * 700;
  const Value edges = floor(wide(length + 1) * hertz / wide(node[2]));
  const Value left = slice(edges, 0, 0, -2), centre = slice(edges, 0, 1, -1),
              right = slice(edges, 0, 2);
  const Value bin = unsqueeze(wide(iota(length / 2 + 1)), {1});
  const Value slope = where(less(bin, centre), (bin - left) / maximum(centre - left, 1),
                            (right - bin) / maximum(right - centre, 1));
  return as(where(equal(bin, centre), 1, relu(slope)), dtype);
}

}  // namespace

void add_signal_operators(OperatorTable& table) {
  table["DFT"] = Operator(import_dft);
  table["STFT"] = Operator(import_stft);
  table["HannWindow"] = Operator([](NodeImport& node) { return cosine_window(node, 0.5, 0.5, 0); });
  table["BlackmanWindow"] =
      Operator([](NodeImport& node) { return cosine_window(node, 0.42, 0.5, 0.08); });
  table["HammingWindow"] = Operator([](NodeImport& node) {
    if (node.opset() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(node, node.real("alpha", 0.54F), node.real("beta", 0.46F), 0);
  });
  table["MelWeightMatrix"] = Operator(import_mel_weights);
}

}  // namespace headrace::onnx
