// ONNX Runtime's operators on bytes. Each becomes what a file in the standard's operators would
// have in its place, so that the compiler has one form to match.

#include "graph/composites/quantization.hpp"
#include "io/onnx/operators/encoder_layers.hpp"

namespace headrace::onnx {
namespace {

Value bytes_input(const NodeImport& node, std::size_t index) {
  const DType dtype = node[index].dtype();
  if (dtype != DType::u8 && dtype != DType::i8)
    reject("input {} must be u8 or i8, but is {}", index + 1, to_string(dtype));
  return node[index];
}

// A scale, or a zero point that may be left out, for a whole tensor.
Value one_number(const Value& x) {
  if (x && ir::differ(type_of(x).element_count(), 1))
    reject("expected one scale or zero point, got {}", ir::describe_sizes(sizes_of(x)));
  return x;
}

Value dequantized(const Value& x, const Value& scale, const Value& zero) {
  return composite(Dequantize{}, {x, one_number(scale), one_number(zero)});
}

// An input that its scale and its zero point follow.
Value dequantized_input(const NodeImport& node, std::size_t index) {
  return dequantized(bytes_input(node, index), node[index + 1], node.maybe(index + 2));
}

// `scale` is the place of the result's scale, which its zero point follows.
Value requantized(const NodeImport& node, const Value& y, std::size_t scale, DType fallback) {
  const Value zero = one_number(node.maybe(scale + 1));
  return composite(Quantize{zero ? bytes_input(node, scale + 1).dtype() : fallback},
                   {y, one_number(node[scale]), zero});
}

// The standard's operator of that name, on that many inputs.
Operator on_bytes(std::string_view name, std::size_t count) {
  return Operator([=](NodeImport& node) {
    Values inputs;
    for (std::size_t index = 0; index < count; ++index)
      inputs.push_back(dequantized_input(node, 3 * index));
    return requantized(node, node.as_standard(name, inputs), 3 * count, node[0].dtype());
  });
}

Operator pool_of_bytes(std::string_view name) {
  return Operator([=](NodeImport& node) {
    const Index channels = node.flag("channels_last") ? -1 : 1;
    const Value x =
        dequantized(move_axis(bytes_input(node, 0), channels, 1), node[1], node.maybe(2));
    return move_axis(requantized(node, node.as_standard(name, {x}), 3, node[0].dtype()), 1,
                     channels);
  });
}

Value import_softmax_of_bytes(NodeImport& node) {
  // Its axis is the last by default, whichever opset it names.
  const Index opset = node.required("opset").i;
  const Value x = dequantized_input(node, 0);
  const Value y =
      node.find("axis") != nullptr ? node.as_standard("Softmax", {x}, opset) : softmax(x);
  return requantized(node, y, 3, node[0].dtype());
}

Value import_where_of_bytes(NodeImport& node) {
  const Value if_true = dequantized_input(node, 1);
  return requantized(node, where(node[0], if_true, dequantized_input(node, 4)), 7, node[1].dtype());
}

Value import_concat_of_bytes(NodeImport& node) {
  Values parts{dequantized_input(node, 2)};
  for (std::size_t index = 5; index < node.input_count(); index += 3)
    parts.push_back(dequantized_input(node, index));
  return requantized(node, node.as_standard("Concat", parts), 0, node[2].dtype());
}

Value import_quantized_gemm(NodeImport& node) {
  const auto matrix = [&](std::size_t index, std::string_view transposed) {
    const Value x = with_rank(bytes_input(node, index), 2, index == 0 ? "A" : "B");
    return node.flag(transposed) ? transpose(x) : x;
  };
  Value sums = composite(IntegerMatmul{}, {matrix(0, "transA"), matrix(3, "transB"),
                                           one_number(node.maybe(2)), node.maybe(5)});
  if (node.maybe(6)) sums = sums + node[6];
  Value scale = one_number(node[1]) * node[4];
  if (const double alpha = node.real("alpha", 1); alpha != 1) scale = scale * alpha;
  const Value y = cast(sums, DType::f32) * scale;
  return node.maybe(7) ? requantized(node, y, 7, node[0].dtype()) : y;
}

Value with_bias(const Value& product, const Value& bias, DType dtype) {
  return as(bias ? product + widened(bias) : product, dtype);
}

Value import_integer_matmul_to_float(NodeImport& node) {
  const Value product = scaled_product({bytes_input(node, 0), node[2], node.maybe(4)},
                                       {bytes_input(node, 1), node[3], node.maybe(5)});
  return with_bias(product, node.maybe(6), node[2].dtype());
}

Value import_dynamic_matmul(NodeImport& node) {
  const Value product = scaled_product(dynamically_quantized(node[0]),
                                       {bytes_input(node, 1), node[2], node.maybe(3)});
  return with_bias(product, node.maybe(4), node[0].dtype());
}

Values import_quantized_attention(NodeImport& node) {
  const Value weight = with_rank(bytes_input(node, 1), 2, "weight");
  const Value product = scaled_product(
      {with_rank(bytes_input(node, 0), 3, "input"), one_number(node[3]), one_number(node.maybe(6))},
      {weight, node[4], node.maybe(7)});
  return attend_to_projections(node, with_bias(product, node[2], DType::f32), node[2].dtype(),
                               {.mask = node.maybe(5), .past = node.maybe(8)});
}

Values import_quantized_embedding(NodeImport& node) {
  // Five tensors, and further on their scales and then their zero points.
  enum Input : std::size_t { words = 2, places, segments, gamma, beta, mask };
  const auto floats = [&](const Value& bytes, std::size_t index) {
    return dequantized(bytes, node[index + 6], node[index + 11]);
  };
  const auto rows = [&](std::size_t index, const Value& ids) {
    return floats(gather(with_rank(bytes_input(node, index), 2, "an embedding"), ids), index);
  };
  const Value ids = with_rank(node[0], 2, "input_ids");
  Value total = rows(words, ids) + rows(places, iota(size_along(ids, 1)));
  if (node.maybe(1)) total = total + rows(segments, node[1]);
  const Value y = layer_norm(total, floats(node[gamma], gamma), floats(node[beta], beta),
                             {.epsilon = node.real("epsilon", 1e-12F)});
  return {y, node.has_output(1) ? unmasked_lengths(node.maybe(mask), ids) : Value()};
}

}  // namespace

void add_quantized_layers(OperatorTable& table) {
  table["com.microsoft.QLinearAdd"] = on_bytes("Add", 2);
  table["com.microsoft.QLinearMul"] = on_bytes("Mul", 2);
  table["com.microsoft.QLinearSigmoid"] = on_bytes("Sigmoid", 1);
  table["com.microsoft.QLinearLeakyRelu"] = on_bytes("LeakyRelu", 1);
  table["com.microsoft.QLinearAveragePool"] = pool_of_bytes("AveragePool");
  table["com.microsoft.QLinearGlobalAveragePool"] = pool_of_bytes("GlobalAveragePool");
  table["com.microsoft.QLinearSoftmax"] = Operator(import_softmax_of_bytes);
  table["com.microsoft.QLinearWhere"] = Operator(import_where_of_bytes);
  table["com.microsoft.QLinearConcat"] = Operator(import_concat_of_bytes);
  table["com.microsoft.QGemm"] = Operator(import_quantized_gemm);
  table["com.microsoft.MatMulIntegerToFloat"] = Operator(import_integer_matmul_to_float);
  table["com.microsoft.DynamicQuantizeMatMul"] = Operator(import_dynamic_matmul);
  table["com.microsoft.QEmbedLayerNormalization"] = Operator(import_quantized_embedding);
  table["com.microsoft.QAttention"] = Operator(import_quantized_attention);
  table["com.microsoft.QAttention"].unsupported = unsupported_in_fused_attention;
}

}  // namespace headrace::onnx
