// What a GPU's attention does by itself, and so need not be given: a causal mask, and copies of the
// keys and values for each head that shares them.

#include <algorithm>
#include <cmath>

#include "base/dispatch.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"
#include "headrace/ops.hpp"

namespace headrace::compiler {
namespace {

// Exporters build a mask from a dozen nodes or so.
constexpr int most_mask_nodes = 64;

/// The elements of a value, by their row and column in its last two axes: a plane, or else one of
/// two numbers on each side of a diagonal.
struct Pattern {
  double by_row = 0, by_column = 0;
  double before = 0, after = before;  ///< Where `column - row < diagonal`, and elsewhere.
  double diagonal = 0;

  bool has_slope() const { return by_row != 0 || by_column != 0; }
  bool has_step() const { return before != after; }
  double at(Index row, Index column) const {
    const auto across = static_cast<double>(column - row);
    return by_row * static_cast<double>(row) + by_column * static_cast<double>(column) +
           (across < diagonal ? before : after);
  }
};
using MaybePattern = std::optional<Pattern>;

std::array<Index, 2> matrix_of(const ir::Type& type) {
  const Indices& sizes = type.sizes;
  return {sizes.size() < 2 ? 1 : sizes.rbegin()[1], sizes.empty() ? 1 : sizes.back()};
}

// Guesses from the first row and column, and then checks every element.
MaybePattern pattern_of_constant(const ir::Node& node) {
  const auto [rows, columns] = matrix_of(node.type);
  const Index count = node.type.element_count();
  return dispatch(
      node.type.dtype,
      [&, rows = rows, columns = columns]<class T>(std::type_identity<T>) -> MaybePattern {
        const auto at = [data = node.as<ir::Constant>()->data->data()](Index place) -> double {
          using Number = std::conditional_t<std::is_arithmetic_v<T>, double, float>;
          return static_cast<Number>(reinterpret_cast<const T*>(data)[place]);
        };
        Pattern pattern{.before = at(0)};
        if (is_integer(node.type.dtype) && (rows == 1 || columns == 1)) {
          if (rows > 1) pattern.by_row = at(1) - at(0);
          if (columns > 1) pattern.by_column = at(1) - at(0);
        } else if (rows > 1) {
          Index seen = 1;
          while (seen < columns && at(seen) == at(0)) ++seen;
          pattern.diagonal = static_cast<double>(seen);
          pattern.after = at(columns - 1);
        }
        for (Index place = 0; place < count; ++place) {
          if (at(place) != pattern.at(place / columns % rows, place % columns)) return std::nullopt;
        }
        return pattern;
      });
}

MaybePattern reshaped(Pattern pattern, const ir::Type& from, const ir::Type& to) {
  const auto [rows, columns] = matrix_of(from);
  if (matrix_of(to) == matrix_of(from) || (!pattern.has_slope() && !pattern.has_step()))
    return pattern;
  if ((rows != 1 && columns != 1) || matrix_of(to) != std::array{columns, rows})
    return std::nullopt;
  std::swap(pattern.by_row, pattern.by_column);
  return pattern;
}

// Of i64 positions, which are too small to wrap or to be rounded.
MaybePattern combine_planes(ScalarOp op, const Pattern& a, const Pattern& b) {
  if (a.has_step() || b.has_step()) return std::nullopt;
  const double sign = op == ScalarOp::add ? 1 : -1;
  const Pattern sum{a.by_row + sign * b.by_row, a.by_column + sign * b.by_column,
                    a.before + sign * b.before};
  if (std::max({std::abs(sum.by_row), std::abs(sum.by_column)}) > 1 ||
      std::abs(sum.before) > 0x1p40)
    return std::nullopt;
  if (op == ScalarOp::add || op == ScalarOp::subtract) return sum;
  if ((op != ScalarOp::less && op != ScalarOp::less_equal) || sum.by_column == 0 ||
      sum.by_row != -sum.by_column) {
    return std::nullopt;
  }
  const double bound = op == ScalarOp::less ? -sum.before : 1 - sum.before;
  if (sum.by_column > 0) return Pattern{.before = 1, .after = 0, .diagonal = bound};
  return Pattern{.before = 0, .after = 1, .diagonal = 1 - bound};
}

// NaN where the result could depend on rounding, or the operation is none that masks are made with.
double compute(const ir::Node& node, const std::array<double, 3>& x) {
  const auto is_exact = [&](double value) {
    return value == 0 || value == 1 || (std::isinf(value) && is_floating(node.type.dtype));
  };
  const auto truth = [](bool value) { return value ? 1.0 : 0.0; };
  // clang-format off
  switch (node.as<ir::Elementwise>()->op) {
    case ScalarOp::select: return x[0] != 0 ? x[1] : x[2];
    case ScalarOp::logical_not: return truth(x[0] == 0);
    case ScalarOp::logical_and: return truth(x[0] != 0 && x[1] != 0);
    case ScalarOp::equal: return truth(x[0] == x[1]);
    case ScalarOp::add: return x[0] == 0 || x[1] == 0 ? x[0] + x[1] : NAN;
    case ScalarOp::cast: return is_exact(x[0]) ? x[0] : NAN;
    default: return NAN;
  }
  // clang-format on
}

MaybePattern combine_steps(const ir::Node& node, std::span<const Pattern> operands) {
  std::array<double, 3> before{}, after{};
  std::optional<double> diagonal;
  for (std::size_t index = 0; index < operands.size(); ++index) {
    const Pattern& each = operands[index];
    if (each.has_step() && diagonal.value_or(each.diagonal) != each.diagonal) return std::nullopt;
    if (each.has_step()) diagonal = each.diagonal;
    before[index] = each.before;
    after[index] = each.after;
  }
  const Pattern result{0, 0, compute(node, before), compute(node, after), diagonal.value_or(0)};
  return std::isnan(result.before) || std::isnan(result.after) ? MaybePattern() : result;
}

MaybePattern pattern_of(const ir::Program& program, ValueId id, int& nodes_left) {
  const ir::Node& node = program[id];
  if (--nodes_left < 0 || !node.type.is_static() || node.type.element_count() == 0)
    return std::nullopt;
  if (node.is<ir::Constant>()) return pattern_of_constant(node);
  const bool moves = node.is_reshape() || node.is<ir::Expand>();
  if (!moves && !node.is<ir::Elementwise>() && !node.is<ir::Range>()) return std::nullopt;
  std::vector<Pattern> operands;
  for (const ValueId operand : std::span(node.operands).first(moves ? 1 : node.operands.size())) {
    const MaybePattern pattern = pattern_of(program, operand, nodes_left);
    if (!pattern) return std::nullopt;
    operands.push_back(*pattern);
  }
  const ir::Type& first = program[node.operands[0]].type;
  if (moves) return node.is_reshape() ? reshaped(operands[0], first, node.type) : operands[0];
  if (node.is<ir::Range>()) {
    if (first.dtype != DType::i64) return std::nullopt;
    return Pattern{0, node.type.sizes[0] > 1 ? operands[2].before : 0, operands[0].before};
  }
  if (std::ranges::none_of(operands, &Pattern::has_slope)) return combine_steps(node, operands);
  if (first.dtype != DType::i64 || operands.size() != 2) return std::nullopt;
  return combine_planes(node.as<ir::Elementwise>()->op, operands[0], operands[1]);
}

// How many keys the first query sees, or 0 if the mask is not causal.
Index first_seen_keys(const ir::Program& program, ValueId mask) {
  int nodes_left = most_mask_nodes;
  const MaybePattern pattern = pattern_of(program, mask, nodes_left);
  const bool is_causal = pattern && pattern->before == 0 && pattern->after == -HUGE_VAL;
  return is_causal ? std::max<Index>(static_cast<Index>(pattern->diagonal), 0) : 0;
}

// [batch, shared heads, 1, length, depth], if `id` repeats each of those heads in place.
ValueId before_repeating(const Rewriter& rewriter, ValueId id) {
  const ir::Node& merged = rewriter[id];
  if (!merged.is_reshape() || !rewriter[merged.operands[0]].is<ir::Expand>()) return absent;
  const ir::Node& spread = rewriter[merged.operands[0]];
  const Indices &wide = spread.type.sizes, &narrow = rewriter[spread.operands[0]].type.sizes;
  const bool repeats = wide.size() == 5 &&
                       narrow == Indices{wide[0], wide[1], 1, wide[3], wide[4]} &&
                       merged.type.sizes == Indices{wide[0], wide[1] * wide[2], wide[3], wide[4]};
  return repeats ? spread.operands[0] : absent;
}

}  // namespace

ValueId absorb_causal_mask(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is<ir::Attention>() || node.operand(3) == absent) return absent;
  ir::Attention op = *node.as<ir::Attention>();
  op.causal = first_seen_keys(rewriter.program(), node.operands[3]);
  if (op.causal == 0) return absent;
  return rewriter.builder(id).add(op, {node.operands[0], node.operands[1], node.operands[2]});
}

ValueId absorb_repeated_heads(Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is<ir::Attention>()) return absent;
  const Indices swap{0, 1, 3, 2};
  const ir::Node& turned = rewriter[node.operands[1]];
  if (!turned.is<ir::Transpose>() || turned.as<ir::Transpose>()->axes != swap) return absent;
  const std::array operands{node.operands[0], before_repeating(rewriter, turned.operands[0]),
                            before_repeating(rewriter, node.operands[2]), node.operand(3)};
  if (operands[1] == absent || operands[2] == absent ||
      rewriter[operands[1]].type.sizes[1] != rewriter[operands[2]].type.sizes[1]) {
    return absent;
  }
  const ir::Attention op = *node.as<ir::Attention>();
  return build_results(rewriter, id, operands, [&](const compose::Values& in) {
    const Value keys = transpose(squeeze(in[1], {2}), swap);
    return compose::Values{compose::node(op, {in[0], keys, squeeze(in[2], {2}), in[3]})};
  });
}

}  // namespace headrace::compiler
