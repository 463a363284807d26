#include <algorithm>

#include "base/floats.hpp"
#include "base/limits.hpp"
#include "base/yielding.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/plan_cursor.hpp"

namespace headrace::compiler {
namespace {

bool is_foldable(const Rewriter& rewriter, const ir::Node& node) {
  const auto constant = [&](ValueId id) { return id == absent || rewriter[id].is<ir::Constant>(); };
  // Nothing tells how long a custom operator takes. The users of a narrowing read through it.
  return !node.operands.empty() && !node.is_control() && !node.is<ir::Call>() &&
         !node.is<ir::Opaque>() && !node.is_narrowing() &&
         std::ranges::all_of(node.operands, constant);
}

// Compiling cannot be cancelled, so a longer product, convolution or pool is left to the run.
constexpr double most_folded_flops = 0x1p30;

bool is_long_pool(const ir::Node& node) {
  const auto* pool = node.as<ir::Pool>();
  return pool != nullptr && static_cast<double>(node.type.element_count()) *
                                    static_cast<double>(ir::product(pool->sizes)) >
                                most_folded_flops;
}

// Most of what a plan folds picks sizes from a shape, or joins them into one. That only moves
// integers, and needs no kernel. Gives nothing for any other node, or for an index out of range.
std::optional<Indices> rearranged_sizes(const ir::Program& program, const ir::Node& node) {
  const auto is_short_list = [&](ValueId id) {
    const ir::Type& type = program[id].type;
    return type.dtype == DType::i64 && type.rank() <= 1 && type.element_count() <= limits::rank;
  };
  if ((!node.is<ir::Gather>() && !node.is<ir::Concat>()) ||
      node.type.element_count() > limits::rank ||
      !std::ranges::all_of(node.operands, is_short_list))
    return {};
  const auto elements = [&](ValueId id) {
    const Blob& data = *program[id].as<ir::Constant>()->data;
    return std::span(reinterpret_cast<const Index*>(data.data()), data.size() / sizeof(Index));
  };
  Indices sizes;
  sizes.reserve(node.type.element_count());
  if (node.is<ir::Concat>()) {
    for (const ValueId part : node.operands)
      std::ranges::copy(elements(part), std::back_inserter(sizes));
    return sizes;
  }
  const std::span list = elements(node.operands[0]);
  for (const Index index : elements(node.operands[1])) {
    if (index < -std::ssize(list) || index >= std::ssize(list)) return {};
    sizes.push_back(list[index < 0 ? index + std::ssize(list) : index]);
  }
  return sizes;
}

// Runs the node through the very kernels that would run it later, so folding changes no result.
// Gives `absent` if that would cost too much.
ValueId evaluate(Rewriter& rewriter, ValueId id, FoldBudget& budget) {
  const ir::Node& node = rewriter[id];
  ir::Builder builder = rewriter.builder(id);
  if (node.is_reshape()) {
    return builder.leaf(rewriter[node.operands[0]].op, node.type);
  }
  if (const std::optional<Indices> sizes = rearranged_sizes(rewriter.program(), node))
    return builder.constant(node.type, Blob::copy_of(sizes->data(), node.type.bytes()));
  std::optional<DType> widened_from;
  if (const DType from = rewriter[node.operands[0]].type.dtype;
      node.is(ScalarOp::cast) && is_half(from)) {
    widened_from = from;
  }
  if (is_long_pool(node) || !budget.take(node.type.bytes())) return absent;
  ir::Program program;
  ir::Node copy = node;
  for (ValueId& operand : copy.operands) {
    if (operand != absent) operand = program.append(rewriter[operand]);
  }
  program.outputs = {program.append(std::move(copy))};
  const Plan plan = lower(program, *cpu_target(1), false);
  const auto is_long = [](const Launch& launch) { return launch.flops > most_folded_flops; };
  if (std::ranges::any_of(plan.launches, is_long) || !budget.take(plan.arena_bytes)) return absent;

  const ir::Type& type = rewriter[id].type;
  auto result = std::make_shared<Blob>(type.bytes());
  result->prefault(0, result->size());
  const Blob arena(plan.arena_bytes);
  PlanCursor cursor(plan, {.arena = arena.data(), .outputs = {result->data()}});
  run_yielding(cursor);
  return builder.leaf(ir::Constant{std::move(result), widened_from}, type);
}

}  // namespace

FoldBudget::FoldBudget(const ir::Program& program) : left_(limits::free_folded_bytes) {
  for (const ir::Node& node : program.nodes) {
    if (const auto* constant = node.as<ir::Constant>())
      left_ += limits::folded_growth * constant->data->size();
  }
}

bool FoldBudget::take(std::size_t bytes) {
  if (bytes > left_) return false;
  left_ -= bytes;
  return true;
}

Rewriter::Rule fold_constants(FoldBudget& budget, std::size_t free_bytes, std::size_t growth) {
  return [&budget, free_bytes, growth](Rewriter& rewriter, ValueId id) {
    const ir::Node& node = rewriter[id];
    if (!is_foldable(rewriter, node)) return absent;
    std::size_t allowed = free_bytes;
    for (const ValueId operand : node.operands) {
      if (operand != absent) allowed += growth * rewriter[operand].type.bytes();
    }
    const bool widens = growth != 0 && node.is(ScalarOp::cast);
    if (!node.is_reshape() && !widens && node.type.bytes() > allowed) return absent;
    try {
      return evaluate(rewriter, id, budget);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;
      return absent;  // It may lie in a branch that is never taken. If not, its run will fail.
    }
  };
}

Rewriter::Rule fold_shape_operands(FoldBudget& budget, const ir::Program& program) {
  std::vector<bool> needed(program.size());
  for (ValueId id = program.size() - 1; id >= 0; --id) {
    const ir::Node& node = program[id];
    const bool whole = needed[id] && !node.is<ir::ShapeOf>();
    for (const ValueId operand : whole ? node.operands : node.shape_operands()) {
      if (operand != absent) needed[operand] = true;
    }
  }
  return [&budget, needed = std::move(needed)](Rewriter& rewriter, ValueId id) {
    const bool wanted = id < std::ssize(needed) && needed[id];
    return wanted && is_foldable(rewriter, rewriter[id]) ? evaluate(rewriter, id, budget) : absent;
  };
}

}  // namespace headrace::compiler
