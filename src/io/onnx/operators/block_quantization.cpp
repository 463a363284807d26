// ONNX Runtime's operators on weights that have a scale for each block.

#include <bit>

#include "base/division.hpp"
#include "graph/composites/quantization.hpp"
#include "io/onnx/encoded_values.hpp"
#include "io/onnx/node_import.hpp"

namespace headrace::onnx {
namespace {

Index read_bits(NodeImport& node) {
  const Index bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) reject("bits must be 2, 4 or 8, but is {}", bits);
  return bits;
}

Index checked_block(Index block) {
  if (block < 16 || !std::has_single_bit(static_cast<std::uint64_t>(block)))
    reject("block_size must be a power of two from 16 on, but is {}", block);
  return block;
}

// Older files keep these operands flat.
Value shaped(const Value& x, std::string_view what, const Indices& sizes) {
  const ir::Type type = type_of(x);
  if (ir::differ(type.element_count(), ir::product(sizes))) {
    reject("{} must be {}, but is {}", what, ir::describe_sizes(sizes),
           ir::describe_sizes(type.sizes));
  }
  return type.sizes == sizes ? x : reshape(x, sizes);
}

Value unpacked_zero_points(const Value& given, Index columns, Index blocks, Index bits) {
  if (given.dtype() != DType::u8) return shaped(given, "zero_points", {columns, blocks});
  Value zeros = shaped(given, "zero_points", {columns, divide_up(blocks * bits, 8)});
  // By halves, since folding lets a large constant only double.
  for (Index width = 8; width > bits; width /= 2)
    zeros = merge_with_next(bit_fields(zeros, width / 2, width), 1);
  return slice(zeros, 1, 0, blocks);
}

Value import_matmul_n_bits(NodeImport& node) {
  constexpr Index in_bytes = 4;  // The accuracy level.
  if (node.maybe(4)) fail(ErrorCode::unsupported, "the input g_idx");
  const BlockMatmul op{node.count("K"), read_bits(node), checked_block(node.count("block_size")),
                       node.integer("accuracy_level", 0) == in_bytes};
  const Index columns = node.count("N"), blocks = divide_up(op.k, op.block);
  const Value product = composite(
      op, {node[0], shaped(node[1], "B", {columns, blocks, op.block * op.bits / 8}),
           shaped(node[2], "scales", {columns, blocks}),
           node.maybe(3) ? unpacked_zero_points(node[3], columns, blocks, op.bits) : Value()});
  return node.maybe(5) ? product + shaped(node[5], "bias", {columns}) : product;
}

Value import_matmul_bnb4(NodeImport& node) {
  node.ignore("training_mode");
  const Index k = node.count("K"), columns = node.count("N");
  const Index block = checked_block(node.count("block_size")), kind = node.required("quant_type").i;
  if (kind != 0 && kind != 1) reject("quant_type must be 0 or 1, but is {}", kind);
  const Decode decode{{kind == 0 ? Encoding::Kind::fp4 : Encoding::Kind::nf4}, k * columns};
  const Value codes =
      composite(decode, {shaped(node[1], "B", {decode.encoding.bytes(decode.count)})});
  const Value weights =
      composite(Dequantize{node[0].dtype(), 0, block},
                {codes, shaped(node[2], "absmax", {divide_up(decode.count, block)}), {}});
  return matmul(node[0], node.flag("transB", true) ? transpose(reshape(weights, {columns, k}))
                                                   : reshape(weights, {k, columns}));
}

/// (table, indices, scales, optional zero points)
struct GatherBlocks {
  Index axis = 0, block_axis = 1;
  Index block = 0;  ///< Or 0 for the whole axis.
  Index bits = 0;   ///< Of the codes that a table of bytes holds, or 0 for any other table.

  static bool is_ready(const ir::Operands& in) { return in[0].is_static() && in[2].is_static(); }
  static ir::Type infer(const ir::Operands& in) { return ir::Type::unranked(in[2].dtype); }
  Value decompose(const Values& in) const {
    Value codes = in[0], zeros = in[3];
    const Index last = rank_of(codes) - 1, gathered = axis_of(codes, axis);
    const Index blocks = sizes_of(in[2], last + 1, "scales").back();
    if (bits == 2 || bits == 4) {
      const Encoding encoding = Encoding::unsigned_of(bits);
      codes = composite(Decode{encoding, sizes_of(codes).back() * (8 / bits)}, {codes});
      if (zeros) zeros = composite(Decode{encoding, blocks}, {zeros});
    }
    if (bits != 0 && !zeros) zeros = scalar(codes, DType::u8, 1 << (bits - 1));
    const Indices sizes = sizes_of(codes);
    const Index whole = std::max<Index>(sizes[axis_of(codes, block_axis)], 1);
    const Dequantize op{in[2].dtype(), block_axis, block != 0 ? block : whole};

    // An index that is out of range gives zeros.
    const Value indices = as(in[1], DType::i64);
    const Value valid =
        logical_and(greater_equal(indices, -sizes[gathered]), less(indices, sizes[gathered]));
    const Value rows = op.gathered({codes, in[2], zeros}, where(valid, indices, 0), gathered);
    return where(gathered < last ? unsqueeze(valid, count_from(gathered - last, 0)) : valid, rows,
                 0);
  }
  HEADRACE_ATTRIBUTES(GatherBlocks, axis, block_axis, block, bits);
};

Value import_gather_block_quantized(NodeImport& node) {
  const bool encoded = encoding_of(node[0]).has_value();
  if (!encoded && node[0].dtype() != DType::u8)
    reject("data must be uint8 or of a smaller type, but is {}", to_string(node[0].dtype()));
  if (!is_integer(node[1].dtype()))
    reject("indices must be integers, but are {}", to_string(node[1].dtype()));
  if (node.maybe(3) &&
      (node[3].dtype() != node[0].dtype() || encoding_of(node[3]) != encoding_of(node[0])))
    reject("zero_points must have the type of data");
  const Index bits = read_bits(node), block = node.integer("block_size", 128);
  return written_out(GatherBlocks{node.integer("gather_axis", 0), node.integer("quantize_axis", 1),
                                  block != 0 ? checked_block(block) : 0, encoded ? 0 : bits},
                     node.inputs(3, 4));
}

}  // namespace

void add_block_quantization_operators(OperatorTable& table) {
  table["com.microsoft.MatMulNBits"] = Operator(import_matmul_n_bits);
  table["com.microsoft.MatMulNBits"].unsupported = [](Attributes& node) {
    return node.flag("weight_prepacked") ? "weight_prepacked" : "";
  };
  table["com.microsoft.MatMulBnb4"] = Operator(import_matmul_bnb4);
  table["com.microsoft.GatherBlockQuantized"] = Operator(import_gather_block_quantized);
  table["com.microsoft.GatherBlockQuantized"].encoded_inputs = Operator::EncodedInputs::read;
}

}  // namespace headrace::onnx
