// Keras and JAX write an embedding as a product of one-hot rows with the table.

#include <algorithm>
#include <cmath>

#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"

namespace headrace::compiler {
namespace {

// The flags of which `id` makes ones and zeros.
ValueId flags_behind(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (node.is(ScalarOp::cast)) return node.operands[0];
  const bool chooses = node.is(ScalarOp::select) &&
                       rewriter.scalar_beside(node.operands[1], node.operands[0]) == 1 &&
                       rewriter.scalar_beside(node.operands[2], node.operands[0]) == 0;
  return chooses ? node.operands[0] : absent;
}

// The integers, with a last axis of 1, that `id` compares with 0, 1, 2 and so on along that axis.
ValueId numbers_behind(const Rewriter& rewriter, ValueId id, Index count) {
  if (id == absent || !rewriter[id].is(ScalarOp::equal)) return absent;
  return rewriter.either_order(id, [&](ValueId numbers, ValueId classes) {
    const ir::Type &given = rewriter[numbers].type, &all = rewriter[classes].type;
    if (!is_integer(given.dtype) || !rewriter[classes].is<ir::Constant>() || !given.ranked ||
        all.rank() < 1 || all.rank() > given.rank() || given.sizes.back() != 1 ||
        all.sizes.back() != count || all.element_count() != count)
      return absent;
    return rewriter.program().integers(classes) == compose::count_from(0, count) ? numbers : absent;
  });
}

}  // namespace

ValueId recognize_lookup(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is<ir::Matmul>() || node.as<ir::Matmul>()->epilogue != Epilogue{}) return absent;
  const ir::Node& table = rewriter[node.operands[1]];
  if (floats_of(table).empty() || table.type.rank() != 2) return absent;
  const Index rows = table.type.sizes[0], width = table.type.sizes[1];
  const ValueId numbers = numbers_behind(rewriter, flags_behind(rewriter, node.operands[0]), rows);
  if (numbers == absent) return absent;
  if (!std::ranges::all_of(floats_of(table), [](float each) { return std::isfinite(each); }))
    return rewriter.decline(id, "a weight of the one-hot product is not finite");

  const ValueId operands[] = {numbers, node.operands[1]};
  return build_results(rewriter, id, operands, [&](const compose::Values& in) -> compose::Values {
    // A number that is no class takes a last row of zeros.
    const Value number = compose::as(squeeze(in[0], {-1}), DType::i64);
    const Value is_class =
        headrace::logical_and(greater_equal(number, 0), headrace::less(number, rows));
    const Value zeros = expand(compose::scalar_like(in[1], 0), {1, width});
    return {gather(concat({in[1], zeros}, 0), where(is_class, number, rows))};
  });
}

}  // namespace headrace::compiler
