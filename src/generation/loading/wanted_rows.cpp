#include "generation/loading/wanted_rows.hpp"

#include <algorithm>
#include <set>

#include "graph/api/composite.hpp"

namespace headrace::generation {
namespace {

// The earliest value after the last attention through which all the rest depends on the rows, if a
// product follows it. Otherwise the logits.
ValueId find_head_input(const ir::Program& program, ValueId logits) {
  std::vector<bool> varies(program.size());
  for (ValueId id = 0; id < program.size(); ++id) {
    varies[id] = program[id].is<ir::Input>() ||
                 std::ranges::any_of(program[id].operands,
                                     [&](ValueId each) { return each != absent && varies[each]; });
  }
  ValueId found = logits;
  bool past_product = false;
  for (std::set<ValueId> live{logits}; !live.empty();) {
    const ValueId id = live.extract(std::prev(live.end())).value();
    const ir::Node& node = program[id];
    if (past_product && live.empty() && is_floating(node.type.dtype)) found = id;
    if (node.is<ir::CachedAttention>()) break;
    past_product = past_product || is_matrix_product(node);
    for (const ValueId operand : node.operands) {
      if (operand != absent && varies[operand]) live.insert(operand);
    }
  }
  return found;
}

}  // namespace

ir::Program with_wanted_rows_only(ir::Program program) {
  ValueId logits = program.outputs[0];
  const ValueId wanted = program.outputs[1], cut = find_head_input(program, logits);
  const ValueId end = program.size();
  ir::Builder builder(program, program[logits].origin);
  const ValueId picked = builder.add(ir::Gather{}, {cut, wanted});
  for (ValueId id = cut; id < end; ++id) std::ranges::replace(program[id].operands, cut, picked);
  if (cut == logits) logits = picked;
  const std::vector<ValueId> outputs =
      compose::with_values(builder, std::array{logits, wanted}, [](const compose::Values& in) {
        const Value sizes = concat({shape_of(in[1]), compose::integers(in[1], {-1})}, 0);
        return compose::Values{reshape(compose::as(in[0], DType::f32), sizes)};
      });
  return std::move(program).extract(outputs);
}

}  // namespace headrace::generation
