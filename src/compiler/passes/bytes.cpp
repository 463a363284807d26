// Keeps a quantised network in bytes between its products. Values are moved and pooled as bytes,
// and any function of one byte becomes a table.

#include <algorithm>
#include <map>
#include <numeric>

#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"
#include "kernels/problems.hpp"

namespace headrace::compiler {
namespace {

// How far a rule looks back.
constexpr int most_moves = 8;
constexpr std::size_t most_table_nodes = 64;

// How many of the node's first operands it only takes elements from.
std::size_t moved_operands(const ir::Node& node) {
  if (node.is<ir::Concat>()) return node.operands.size();
  if (node.is<ir::Pad>()) return 2;
  const bool moves = node.is_reshape() || node.is<ir::Transpose>() || node.is<ir::Slice>() ||
                     node.is<ir::Gather>() || node.is<ir::Expand>() || node.is<ir::CheckParts>() ||
                     (node.is<ir::Resample>() && node.operand(2) == absent);
  return moves ? 1 : 0;
}

// Whether `id` only moves elements, some of which come from a node that `is_source`.
template <class IsSource>
bool moves_from(const Rewriter& rewriter, ValueId id, const IsSource& is_source,
                int depth = most_moves) {
  const ir::Node& node = rewriter[id];
  const auto leads_back = [&](ValueId operand) {
    return is_source(operand) || (!rewriter[operand].is<ir::Concat>() &&
                                  moves_from(rewriter, operand, is_source, depth - 1));
  };
  return depth > 0 &&
         std::ranges::any_of(std::span(node.operands).first(moved_operands(node)), leads_back);
}

// Does to each operand of the move `x` what was done to its result.
template <class Apply>
ValueId before_move(Rewriter& rewriter, ValueId x, const Apply& apply) {
  ir::Builder builder = rewriter.builder(x);
  std::vector<ValueId> operands = rewriter[x].operands;
  for (ValueId& operand : std::span(operands).first(moved_operands(rewriter[x])))
    operand = apply(builder, operand);
  return builder.add(rewriter[x].op, std::move(operands));
}

// Signed bytes are unsigned ones with the top bit flipped. This gives x of `x ^ 128`, or `absent`.
ValueId unflipped(const Rewriter& rewriter, ValueId id) {
  const WithScalar flip = match_with_scalar(rewriter, id, ScalarOp::bit_xor);
  return flip && flip.scalar == 128 && rewriter[id].type.dtype == DType::u8 ? flip.value : absent;
}

// The u8 that an i8 was made from, or `absent`.
ValueId unsigned_source(const Rewriter& rewriter, ValueId id) {
  return rewriter[id].is<ir::BitCast>() ? unflipped(rewriter, rewriter[id].operands[0]) : absent;
}

ValueId flipped(ir::Builder& builder, ValueId x) {
  return builder.apply(ScalarOp::bit_xor, x, builder.scalar(DType::u8, 128));
}
ValueId to_unsigned(ir::Builder& builder, ValueId x) {
  return flipped(builder, builder.add(ir::BitCast{DType::u8}, {x}));
}

ValueId cancel_flips(Rewriter& rewriter, ValueId id) {
  const ValueId bits = unflipped(rewriter, id);
  if (bits == absent || !rewriter[bits].is<ir::BitCast>()) return absent;
  const ValueId x = rewriter[bits].operands[0];
  const auto was_unsigned = [&](ValueId each) { return unsigned_source(rewriter, each) != absent; };
  if (was_unsigned(x)) return unsigned_source(rewriter, x);
  return moves_from(rewriter, x, was_unsigned) ? before_move(rewriter, x, to_unsigned) : absent;
}

// Copies a function of one value in bytes, to be computed for all 256 of them.
class TableMaker {
 public:
  TableMaker(Rewriter& rewriter, ValueId id)
      : rewriter_(rewriter), builder_(rewriter.builder(id)) {}

  ValueId make(ValueId id) {
    if (!explore(id, true) || source_ == absent || rewriter_[source_].is<ir::Constant>() ||
        constants_rank_ > rewriter_[source_].type.rank())
      return absent;
    std::array<std::uint8_t, 256> bytes{};
    std::iota(bytes.begin(), bytes.end(), 0);
    copies_[source_] =
        builder_.constant({DType::u8, {256}}, Blob::copy_of(bytes.data(), bytes.size()));
    return builder_.add(ir::Lookup{}, {source_, copy(id)});
  }

 private:
  bool explore(ValueId id, bool is_root = false) {
    const ir::Node& node = rewriter_[id];
    if (!is_root && !copies_.try_emplace(id, absent).second) return true;
    if (copies_.size() > most_table_nodes) return false;
    if (node.is<ir::Constant>()) {
      constants_rank_ = std::max(constants_rank_, node.type.rank());
      return node.type.element_count() == 1;
    }
    if (node.is<ir::Lookup>())
      return rewriter_[node.operands[1]].is<ir::Constant>() && explore(node.operands[0]);
    if (!is_root && node.type.dtype == DType::u8) return std::exchange(source_, id) == absent;
    return node.is<ir::Elementwise>() &&
           std::ranges::all_of(node.operands, [this](ValueId each) { return explore(each); });
  }

  ValueId copy(ValueId id) {
    ValueId& made = copies_.try_emplace(id, absent).first->second;
    if (made != absent) return made;
    const ir::Node& node = rewriter_[id];
    if (node.is<ir::Constant>()) return made = builder_.leaf(node.op, {node.type.dtype, {}});
    std::vector<ValueId> operands = node.operands;
    for (ValueId& operand : std::span(operands).first(node.is<ir::Lookup>() ? 1 : operands.size()))
      operand = copy(operand);
    return made = builder_.add(node.op, std::move(operands));
  }

  Rewriter& rewriter_;
  ir::Builder builder_;
  ValueId source_ = absent;
  // A constant of a higher rank than the source would broadcast it. An unknown rank counts as 0.
  Index constants_rank_ = 0;
  std::map<ValueId, ValueId> copies_;
};

ValueId quantize_early(Rewriter& rewriter, ValueId id, ByteScale range) {
  const ir::Node& node = rewriter[id];
  const ValueId x = node.operands[0];
  if (match_bytes(rewriter, x, ScalarOp::dequantize) == range) return rewriter[x].operands[0];
  const auto was_bytes = [&](ValueId each) {
    return rewriter[each].is(ScalarOp::dequantize) || rewriter[each].is<ir::IntegerProduct>();
  };
  if (!moves_from(rewriter, x, was_bytes)) return TableMaker(rewriter, id).make(id);
  return before_move(rewriter, x, [&](ir::Builder& builder, ValueId operand) {
    return builder.add(node.op, {operand, node.operands[1], node.operands[2]});
  });
}

bool fits_byte_pool(const ir::Pool& pool) {
  return ir::product(pool.sizes) <= kernels::PoolProblem::most_byte_taps;
}

ValueId pool_dequantized(Rewriter& rewriter, ValueId id, const ir::Pool& pool) {
  const ValueId x = rewriter[id].operands[0];
  const auto range = match_bytes(rewriter, x, ScalarOp::dequantize);
  if (!range || !fits_byte_pool(pool)) return absent;
  std::vector<ValueId> operands = rewriter[x].operands;
  ir::Builder builder = rewriter.builder(id);
  operands[0] = builder.add(ir::BytePool{pool, range->zero}, {operands[0]});
  return pool.kind == ir::Pool::Kind::max
             ? builder.add(rewriter[x].op, std::move(operands))
             : builder.apply(ScalarOp::multiply, operands[0], operands[1]);
}

// `widen` has put a maximum of bytes between two casts.
ValueId pool_widened(Rewriter& rewriter, ValueId id) {
  const DType dtype = rewriter[id].type.dtype;
  const ir::Node& pool = rewriter[rewriter[id].operands[0]];
  const auto* op = pool.as<ir::Pool>();
  if (op == nullptr || op->kind != ir::Pool::Kind::max || !fits_byte_pool(*op) || !is_byte(dtype))
    return absent;
  const ir::Node& wide = rewriter[pool.operands[0]];
  if (!wide.is(ScalarOp::cast) || rewriter[wide.operands[0]].type.dtype != dtype) return absent;
  ir::Builder builder = rewriter.builder(id);
  if (dtype == DType::u8) return builder.add(ir::BytePool{*op}, wide.operands);
  const ValueId maxima = builder.add(ir::BytePool{*op}, {to_unsigned(builder, wide.operands[0])});
  return builder.add(ir::BitCast{DType::i8}, {flipped(builder, maxima)});
}

// The mean of each image's rows comes first, so that workers share even one image.
ValueId average_images(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  const ir::Type& image = rewriter[node.operands[0]].type;
  if (node.as<ir::Reduce>()->op != ReduceOp::mean ||
      !rewriter[node.operands[0]].is(ScalarOp::dequantize) || image.rank() != 4 ||
      image.element_count() <= 0 || node.operand(1) == absent)
    return absent;
  const std::optional<Indices> axes = rewriter.program().integers(node.operands[1]);
  if (!axes || ir::axis_mask(*axes, 4) != std::vector{false, false, true, true}) return absent;
  constexpr Index few_pixels = 256;
  const Index height = image.sizes[2], width = image.sizes[3];
  const ValueId rows = pool_dequantized(
      rewriter, id, {ir::Pool::Kind::average, {height * width <= few_pixels ? height : 1, width}});
  if (rows == absent) return absent;
  ir::Builder builder = rewriter.builder(id);
  return builder.type(rows).sizes[2] == 1 ? builder.reshape(rows, node.type.sizes)
                                          : builder.add(node.op, {rows, node.operands[1]});
}

// A computed zero point goes to its users as a u8, and they want it as the f32 that it was.
ValueId zero_point_in_f32(const Rewriter& rewriter, const ir::Node& node) {
  const ir::Node& byte = rewriter[node.operands[0]];
  if (!byte.is(ScalarOp::cast) || byte.type != ir::Type{DType::u8, {}}) return absent;
  const ir::Node& part = rewriter[byte.operands[0]];
  if (!part.is_reshape() || !rewriter[part.operands[0]].is<ir::Slice>()) return absent;
  const ir::Node& slice = rewriter[part.operands[0]];
  const bool is_zero_point = rewriter[slice.operands[0]].is<ir::FitRange>() &&
                             rewriter.program().scalar(slice.operands[1]) == 1.0;
  return is_zero_point ? byte.operands[0] : absent;
}

}  // namespace

ValueId stay_in_bytes(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (const auto* pool = node.as<ir::Pool>()) return pool_dequantized(rewriter, id, *pool);
  if (node.is<ir::Reduce>()) return average_images(rewriter, id);
  if (node.is(ScalarOp::bit_xor)) return cancel_flips(rewriter, id);
  if (node.is(ScalarOp::cast))
    return node.type.dtype == DType::f32 ? zero_point_in_f32(rewriter, node)
                                         : pool_widened(rewriter, id);
  const auto range = match_bytes(rewriter, id, ScalarOp::quantize);
  return range ? quantize_early(rewriter, id, *range) : absent;
}

}  // namespace headrace::compiler
