// Makes a `BlockMatmul` of a product with dequantised weights.

#include <algorithm>
#include <map>

#include "base/division.hpp"
#include "base/yielding.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/quantized_weights.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

/// Reads a stored matrix of integers. A list is one row, and a single number is all of the matrix.
class CodeReader {
 public:
  CodeReader(const Rewriter& rewriter, ValueId id) {
    const ir::Type& type = rewriter[id].type;
    bool transposed = false;
    if (const auto* transpose = rewriter[id].as<ir::Transpose>()) {
      transposed = !std::ranges::is_sorted(transpose->permutation(type.rank()));
      id = rewriter[id].operands[0];
    }
    if (const auto* decode = decoded_constant(rewriter, id)) {
      bits_ = decode->encoding.bits();
      id = rewriter[id].operands[0];
    }
    bytes_ = reinterpret_cast<const std::uint8_t*>(rewriter[id].as<ir::Constant>()->data->data());
    sign_bit_ = type.dtype == DType::i8 ? 1 << (bits_ - 1) : 0;
    if (type.element_count() != 1) column_bits_ = bits_;
    if (type.element_count() != 1 && type.rank() == 2) row_bits_ = 8 * rewriter[id].type.sizes[1];
    if (transposed) std::swap(row_bits_, column_bits_);
  }

  Index bits() const { return bits_; }
  /// What is added to a number to give its code: half the range if it is signed, and else 0.
  int offset() const { return sign_bit_; }
  /// The code, which is never negative.
  int operator()(Index row, Index column) const {
    const Index place = row * row_bits_ + column * column_bits_;
    return ((bytes_[place >> 3] >> (place & 7)) & ((1 << bits_) - 1)) ^ sign_bit_;
  }

 private:
  const std::uint8_t* bytes_ = nullptr;
  Index bits_ = 8, row_bits_ = 0, column_bits_ = 0;
  int sign_bit_ = 0;
};

/// The operator and the constants of a `BlockMatmul`. The zero points may be null.
struct BlockWeights {
  compose::BlockMatmul op;
  std::shared_ptr<const Blob> codes, scales, zeros;
};

std::shared_ptr<const Blob> pack_columns(const CodeReader& codes, const compose::BlockMatmul& op,
                                         Index n) {
  // Few enough columns for a cache line of each to stay in the cache.
  constexpr Index strip = 64;
  const Index per_byte = 8 / op.bits, bytes = round_up(op.k, op.block) / per_byte;
  auto packed = std::make_shared<Blob>(n * bytes);
  for (Index first = 0; first < n; first += strip) {
    for (Index byte = 0; byte < bytes; ++byte) {
      if (byte % strip == 0) yield_to_urgent_work();
      const Index row = byte * per_byte, rows = std::min(per_byte, op.k - row);
      for (Index column = first; column < std::min(first + strip, n); ++column) {
        int all = 0;
        for (Index each = 0; each < rows; ++each)
          all |= codes(row + each, column) << (each * op.bits);
        packed->data()[column * bytes + byte] = static_cast<std::byte>(all);
      }
    }
  }
  return packed;
}

BlockWeights repack(const Rewriter& rewriter, const QuantizedWeights& weights, Index block) {
  const CodeReader codes(rewriter, weights.operands[0]);
  const compose::BlockMatmul op{weights.sizes[0], codes.bits(), block};
  const Index n = weights.sizes[1], blocks = divide_up(op.k, block);
  const int middle = 1 << (op.bits - 1);
  const ir::Node& given = rewriter[weights.operands[1]];
  const std::size_t width = size_of(given.type.dtype);
  const std::size_t stride = given.type.element_count() == 1 ? 0 : width;
  const std::byte* const given_scales = given.as<ir::Constant>()->data->data();
  std::optional<CodeReader> given_zeros;
  if (weights.operands[2] != absent) given_zeros.emplace(rewriter, weights.operands[2]);

  const auto scales = std::make_shared<Blob>(n * blocks * width);
  std::vector<std::uint8_t> zeros;
  for (Index column = 0; column < n; ++column) {
    yield_to_urgent_work();
    for (Index first = 0; first < op.k; first += block) {
      const Index row = weights.op.block > 0 ? first / weights.op.block : 0;
      std::copy_n(given_scales + (row * n + column) * stride, width,
                  scales->data() + zeros.size() * width);
      // Zero points that have folded to bytes have another offset than the codes.
      const int zero = given_zeros ? (*given_zeros)(row, column) - given_zeros->offset() : 0;
      zeros.push_back(static_cast<std::uint8_t>(zero + codes.offset()));
    }
  }
  const bool symmetric = std::ranges::count(zeros, middle) == n * blocks;
  return {op, pack_columns(codes, op, n), scales,
          symmetric ? nullptr : Blob::copy_of(zeros.data(), zeros.size())};
}

bool suits_block_matmul(const Rewriter& rewriter, const QuantizedWeights& weights) {
  const ValueId codes = weights.operands[0], zero = weights.operands[2];
  const ir::Type& type = rewriter[codes].type;
  if (type.rank() != 2 || type.element_count() < least_compact_elements || !is_byte(type.dtype) ||
      weights.op.dtype != DType::f32 || !rewriter[weights.operands[1]].is<ir::Constant>())
    return false;
  return (zero == absent || rewriter[zero].type.dtype == type.dtype) &&
         (weights.per_tensor || weights.op.axis == (weights.op.block > 0 ? 0 : 1));
}

}  // namespace

Rewriter::Rule multiply_by_blocks(bool has_gradients) {
  return [has_gradients, shared = std::map<ValueId, BlockWeights>()](Rewriter& rewriter,
                                                                     ValueId id) mutable {
    const ir::Node& node = rewriter[id];
    // A gradient multiplies by the transposed weights, and both products then share the floats.
    if (has_gradients || !node.is<ir::Matmul>() || node.as<ir::Matmul>()->epilogue != Epilogue{})
      return absent;
    const ValueId matrix = node.operands[1];
    const std::optional<QuantizedWeights> weights = match_quantized_weights(rewriter, matrix);
    if (!weights || !suits_block_matmul(rewriter, *weights)) return absent;
    const Index block = choose_block(weights->sizes[0], weights->op.block);
    if (block == 0) return rewriter.decline(id, "its weights' blocks are not multiples of 16");
    const BlockWeights packed =
        shared.contains(matrix) ? shared.at(matrix) : repack(rewriter, *weights, block);
    if (rewriter.uses(matrix) > 1) shared.emplace(matrix, packed);

    const Index n = weights->sizes[1], blocks = divide_up(packed.op.k, block);
    ir::Builder builder = rewriter.builder(id);
    return builder.add(
        compose::define(packed.op),
        {node.operands[0],
         builder.constant({DType::u8, {n, blocks, block * packed.op.bits / 8}}, packed.codes),
         builder.constant({builder.dtype(weights->operands[1]), {n, blocks}}, packed.scales),
         packed.zeros ? builder.constant({DType::u8, {n, blocks}}, packed.zeros) : absent},
        node.type);
  };
}

}  // namespace headrace::compiler
