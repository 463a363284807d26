#include "graph/composites/quantization.hpp"

#include "io/onnx/encoded_values.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Value import_quantize(NodeImport& node) {
  const Index named = node.integer("output_dtype", 0);
  const std::optional<Encoding> encoding =
      named != 0 ? find_encoding(named) : encoding_of(node.maybe(2));
  const Quantize op{
      encoding ? encoding->dtype()
               : node.element_type("output_dtype", node.maybe(2) ? node[2].dtype() : DType::u8),
      node.element_type("precision", is_floating(node[1].dtype()) ? node[1].dtype() : DType::f64),
      node.integer("axis", 1), node.integer("block_size", 0)};
  // It only concerns 8-bit floats.
  const bool saturates = node.flag("saturate", true);
  if (!encoding) return composite(op, node.inputs(2, 3));
  if (encoding->kind == Encoding::Kind::e8m0 || (encoding->bits() == 8 && !saturates)) {
    fail(ErrorCode::unsupported, "the element type {}{}", type_name(*encoding),
         saturates ? "" : " without saturation");
  }
  return as_encoded(op.encoded(node.inputs(2, 3), *encoding), *encoding);
}

Value import_dequantize(NodeImport& node) {
  if (const auto encoding = encoding_of(node[0]);
      encoding && node.maybe(2) && encoding_of(node[2]) != encoding)
    reject("the zero point must be {}, as x is", type_name(*encoding));
  return composite(Dequantize{node.element_type("output_dtype", node[1].dtype()),
                              node.integer("axis", 1), node.integer("block_size", 0)},
                   node.inputs(2, 3));
}

template <class Convolution>
Operator convolution_of_integers(std::size_t required, std::size_t all) {
  return Operator([=](NodeImport& node) {
    node.ignore("kernel_shape");
    return composite(Convolution{node.window(), node.integer("group", 1)},
                     node.inputs(required, all));
  });
}

}  // namespace

void add_quantization_operators(OperatorTable& table) {
  Operator quantize(import_quantize), dequantize(import_dequantize);
  quantize.encoded_inputs = dequantize.encoded_inputs = Operator::EncodedInputs::read;
  table["QuantizeLinear"] = table["com.microsoft.QuantizeLinear"] = quantize;
  table["DequantizeLinear"] = table["com.microsoft.DequantizeLinear"] = dequantize;
  table["DynamicQuantizeLinear"] = Operator(
      [](NodeImport& node) { return composite_results(define(DynamicQuantize{}), {node[0]}); });
  table["MatMulInteger"] =
      Operator([](NodeImport& node) { return composite(IntegerMatmul{}, node.inputs(2, 4)); });
  table["QLinearMatMul"] =
      Operator([](NodeImport& node) { return composite(QuantizedMatmul{}, node.inputs(8, 8)); });
  table["ConvInteger"] = convolution_of_integers<IntegerConvolution>(2, 4);
  table["QLinearConv"] = convolution_of_integers<QuantizedConvolution>(8, 9);
}

}  // namespace headrace::onnx
