#include "io/onnx/operators/atan2.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/floats.hpp"

namespace headrace::onnx {
namespace {

// Whether both are constants of one shape, and `fits` holds of each pair of their elements.
template <class Fits>
bool fit_in_pairs(const ir::Program& program, ir::ValueId tests, ir::ValueId values, Fits fits) {
  if (program[tests].type.sizes != program[values].type.sizes) return false;
  const auto truths = program.numbers(tests), numbers = program.numbers(values);
  return truths && numbers && std::ranges::equal(*truths, *numbers, fits);
}

}  // namespace

std::optional<Point> match_atan2(const ir::Program& program, ir::ValueId id) {
  const ir::Node& outer = program[id];
  if (!outer.is(ScalarOp::select)) return {};
  const ir::ValueId angle = outer.operands[2];
  const ir::Node& inner = program[outer.operands[1]];
  if (!program[angle].is(ScalarOp::atan) || !inner.is(ScalarOp::select)) return {};
  const ir::Node& slope = program[program[angle].operands[0]];
  if (!slope.is(ScalarOp::divide)) return {};
  const Point point{slope.operands[0], slope.operands[1]};

  // Exporters cast their constants, and a converter may have rounded them to 16 bits.
  const auto is_number = [&](ir::ValueId each, double number) {
    if (program[each].type.rank() > slope.type.rank()) return false;
    while (program[each].is(ScalarOp::cast) && is_floating(program[each].type.dtype))
      each = program[each].operands[0];
    const double precision = std::max(roundoff(program[each].type.dtype), roundoff(DType::f32));
    const std::optional<double> value = program.scalar(each);
    return value && std::abs(*value - number) <= precision * std::abs(number);
  };
  const auto turns_by = [&](const ir::Node& node, double turn) {
    if (!node.is(ScalarOp::add) && !node.is(ScalarOp::subtract)) return false;
    const ir::ValueId first = node.operands[0], second = node.operands[1];
    if (node.is(ScalarOp::subtract)) return first == angle && is_number(second, -turn);
    return (first == angle && is_number(second, turn)) ||
           (second == angle && is_number(first, turn));
  };
  if (!turns_by(program[inner.operands[1]], std::numbers::pi) ||
      !turns_by(program[inner.operands[2]], -std::numbers::pi)) {
    return {};
  }

  // An exporter folds the test of a coordinate that is constant.
  const ir::Node &left = program[outer.operands[0]], &above = program[inner.operands[0]];
  const bool tests_x =
      left.is(ScalarOp::less)
          ? left.operands[0] == point.x && is_number(left.operands[1], 0)
          : fit_in_pairs(program, outer.operands[0], point.x,
                         [](double truth, double x) { return (truth != 0) == (x < 0); });
  const bool tests_y =
      above.is(ScalarOp::less) || above.is(ScalarOp::less_equal)
          ? above.operands[1] == point.y && is_number(above.operands[0], 0)
          : fit_in_pairs(program, inner.operands[0], point.y,
                         [](double truth, double y) { return y == 0 || (truth != 0) == (y > 0); });
  return tests_x && tests_y ? std::optional(point) : std::nullopt;
}

}  // namespace headrace::onnx
