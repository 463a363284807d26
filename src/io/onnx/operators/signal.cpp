// Fourier transforms, and the windows that go with them.

#include <numbers>

#include "base/limits.hpp"
#include "graph/api/windows.hpp"
#include "graph/composites/fourier.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

constexpr double turn = 2 * std::numbers::pi;

// `x` is [batch, signals, samples, 1 or 2], in a wide type. A length of 0 stands for the default.
Value fourier(const Value& x, Value window, Index length, bool inverse, bool one_sided) {
  const Index samples = sizes_of(x)[2], parts = sizes_of(x)[3];
  if (length == 0) length = inverse && one_sided ? 2 * (samples - 1) : samples;
  if ((parts != 1 && parts != 2) || length < 1 || length > limits::table / 4)
    reject("cannot take a transform of length {} of {} samples in {} parts", length, samples,
           parts);
  const Index half = length / 2 + 1;
  if (!inverse || !one_sided)
    return composite(FourierTransform{length, one_sided ? half : length, inverse}, {x, window});
  // Each frequency also stands for its mirror image, so it counts twice unless the two are the
  // same.
  std::vector<double> weights(half, 2);
  weights.front() = 1;
  if (length % 2 == 0) weights.back() = 1;
  window = numbers(x, x.dtype(), weights, {half});
  const Value spectrum = pad_axis(x, 2, 0, half - samples);
  return slice(composite(FourierTransform{length, length, true}, {spectrum, window}), 3, 0, 1);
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
    const Value x = move_axis(widened(in[0]), axis, -2);
    const Indices sizes = sizes_of(x), batch = part_of(sizes, 0, std::ssize(sizes) - 2);
    const Value signals =
        reshape(x, joined({{1, ir::product(batch)}, part_of(sizes, std::ssize(batch))}));
    const Value y = fourier(signals, {}, integer_of(in[1]), inverse, one_sided);
    return as(move_axis(reshape(y, joined({batch, part_of(sizes_of(y), 2)})), -2, axis),
              in[0].dtype());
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
    const Value weights = in[1] ? expand(widened(in[1]), {length}) : Value();
    return as(fourier(frames, weights, 0, false, one_sided), in[0].dtype());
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
  // The edges are whole numbers, and a side with no width only has its peak.
  const DType narrow = dtype == DType::f64 ? dtype : DType::f32;
  const Value corners = as(edges, narrow), centre = slice(corners, 0, 1, -1);
  const Value left = minimum(slice(corners, 0, 0, -2), centre - 1),
              right = maximum(slice(corners, 0, 2), centre + 1);
  const Value bin = unsqueeze(cast(iota(length / 2 + 1), narrow), {1});
  return as(relu(minimum((bin - left) / (centre - left), (right - bin) / (right - centre))), dtype);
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
