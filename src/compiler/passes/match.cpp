#include "compiler/passes/match.hpp"

#include <algorithm>
#include <cmath>

#include "base/floats.hpp"

namespace headrace::compiler {
namespace {

WithScalar with_scalar(const Rewriter& rewriter, ValueId value, ValueId constant) {
  const std::optional<double> scalar = rewriter.scalar_beside(constant, value);
  if (!scalar) return {};
  const ir::Node& node = rewriter[constant];
  return {value, *scalar,
          roundoff(node.as<ir::Constant>()->widened_from.value_or(node.type.dtype))};
}

}  // namespace

WithScalar match_with_scalar(const Rewriter& rewriter, ValueId id, ScalarOp op) {
  if (!rewriter[id].is(op)) return {};
  const ValueId a = rewriter[id].operands[0], b = rewriter[id].operands[1];
  const WithScalar in_order = with_scalar(rewriter, a, b);
  return in_order ? in_order : with_scalar(rewriter, b, a);
}

WithScalar match_scaled(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is(ScalarOp::divide)) return match_with_scalar(rewriter, id, ScalarOp::multiply);
  WithScalar divided = with_scalar(rewriter, node.operands[0], node.operands[1]);
  if (divided) divided.scalar = 1 / divided.scalar;
  return divided;
}

bool are_multiples(std::span<const float> weights, float unit) {
  return std::ranges::all_of(weights,
                             [&](float each) { return each / unit == std::trunc(each / unit); }) &&
         std::ranges::any_of(weights, [](float each) { return each != 0; });
}

bool has_filter_of_multiples(const ir::Node& filters, float unit) {
  const std::span taps = floats_of(filters);
  if (taps.empty()) return false;
  const std::size_t length = taps.size() / filters.type.sizes[0];
  for (std::size_t first = 0; first < taps.size(); first += length) {
    if (are_multiples(taps.subspan(first, length), unit)) return true;
  }
  return false;
}

std::span<const float> floats_of(const ir::Node& node) {
  const auto* constant = node.as<ir::Constant>();
  if (constant == nullptr || node.type.dtype != DType::f32) return {};
  return {reinterpret_cast<const float*>(constant->data->data()),
          constant->data->size() / sizeof(float)};
}

}  // namespace headrace::compiler
