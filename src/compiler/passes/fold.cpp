#include <algorithm>

#include "compiler/lower/lower.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/plan_cursor.hpp"

namespace headrace::compiler {
namespace {

bool is_foldable(const Rewriter& rewriter, const ir::Node& node) {
  const auto constant = [&](ValueId id) { return id == absent || rewriter[id].is<ir::Constant>(); };
  return !node.operands.empty() && !node.is_control() &&
         std::ranges::all_of(node.operands, constant);
}

// Runs the node through the very kernels that would run it later, so folding changes no result.
ValueId evaluate(Rewriter& rewriter, ValueId id) {
  ir::Node node = rewriter[id];
  ir::Builder builder = rewriter.builder(id);
  if (node.is_reshape()) {
    return builder.constant(node.type, rewriter[node.operands[0]].as<ir::Constant>()->data);
  }
  ir::Program program;
  for (ValueId& operand : node.operands) {
    if (operand != absent) operand = program.append(rewriter[operand]);
  }
  program.outputs = {program.append(std::move(node))};
  const Plan plan = lower(program, {.workers = 1, .fuse = false});

  const ir::Type& type = rewriter[id].type;
  auto result = std::make_shared<Blob>(type.bytes());
  result->prefault(0, result->size());
  const Blob arena(plan.arena_bytes);
  PlanCursor cursor(plan, {.arena = arena.data(), .outputs = {result->data()}});
  run_all_tiles(cursor);
  return builder.constant(type, std::move(result));
}

}  // namespace

Rewriter::Rule fold_constants(std::size_t free_bytes, std::size_t growth) {
  return [=](Rewriter& rewriter, ValueId id) {
    const ir::Node& node = rewriter[id];
    if (!is_foldable(rewriter, node)) return absent;
    std::size_t allowed = free_bytes;
    for (const ValueId operand : node.operands) {
      if (operand != absent) allowed += growth * rewriter[operand].type.bytes();
    }
    const bool widens = growth != 0 && node.is(ScalarOp::cast);
    if (!node.is_reshape() && !widens && node.type.bytes() > allowed) return absent;
    try {
      return evaluate(rewriter, id);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      return absent;  // It may lie in a branch that is never taken. If not, its run will fail.
    }
  };
}

Rewriter::Rule fold_shape_operands(const ir::Program& program) {
  std::vector<bool> needed(program.size());
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    const ir::Node& node = program[id];
    const bool whole = needed[id] && !node.is<ir::ShapeOf>();
    for (const ValueId operand : whole ? node.operands : node.shape_operands()) {
      if (operand != absent) needed[operand] = true;
    }
  }
  return [needed = std::move(needed)](Rewriter& rewriter, ValueId id) {
    const bool wanted = id < std::ssize(needed) && needed[id];
    return wanted && is_foldable(rewriter, rewriter[id]) ? evaluate(rewriter, id) : absent;
  };
}

}  // namespace headrace::compiler
