#include "compiler/passes/match.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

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

bool is_run_of_multiples(const Weights& weights, Index first, Index end, float unit) {
  bool any = false;
  for (Index place = first; place < end; ++place) {
    const float units = weights.at(place) / unit;
    if (units != std::trunc(units)) return false;
    any = any || units != 0;
  }
  return any;
}

// Without their sign, floats have the order of their bits.
template <class Element, class Bits>
std::vector<float> largest_of(const ir::Node& weights) {
  const auto* bits = reinterpret_cast<const Bits*>(weights.as<ir::Constant>()->data->data());
  const bool is_matrix = weights.type.rank() == 2;
  const Index rows = weights.type.sizes[0], length = weights.type.element_count() / rows;
  std::vector<Bits> tops(is_matrix ? length : rows);
  const auto larger = [](Bits top, Bits other) {
    return std::max<Bits>(top, other & std::numeric_limits<Bits>::max());
  };
  for (Index row = 0; row < rows; ++row, bits += length) {
    if (is_matrix) {
      std::transform(tops.begin(), tops.end(), bits, tops.begin(), larger);
    } else {
      tops[row] = std::accumulate(bits, bits + length, Bits{0}, larger);
    }
  }
  std::vector<float> largest(tops.size());
  std::ranges::transform(tops, largest.begin(),
                         [](Bits top) { return static_cast<float>(std::bit_cast<Element>(top)); });
  return largest;
}

}  // namespace

Value as_unsigned(const Value& x) {
  return x.dtype() == DType::u8 ? x : bitwise_xor(compose::node(ir::BitCast{DType::u8}, {x}), 128);
}

ValueId build_results(Rewriter& rewriter, ValueId id, std::span<const ValueId> operands,
                      const std::function<compose::Values(const compose::Values&)>& build) {
  ir::Builder builder = rewriter.builder(id);
  return builder.tuple(compose::with_values(builder, operands, build));
}

std::optional<ByteScale> match_bytes(const Rewriter& rewriter, ValueId id, ScalarOp op) {
  if (!rewriter[id].is(op)) return {};
  const std::optional<double> scale = rewriter.program().scalar(rewriter[id].operands[1]);
  const std::optional<double> zero = rewriter.program().scalar(rewriter[id].operands[2]);
  // Rules multiply and divide several scales, and none of that may overflow.
  if (!scale || !zero || std::isnan(*scale) || *scale < 0x1p-40 || *scale > 0x1p40) return {};
  return ByteScale{static_cast<float>(*scale), static_cast<int>(*zero)};
}

WithScalar match_with_scalar(const Rewriter& rewriter, ValueId id, ScalarOp op) {
  if (!rewriter[id].is(op)) return {};
  const ValueId a = rewriter[id].operands[0], b = rewriter[id].operands[1];
  const WithScalar in_order = with_scalar(rewriter, a, b);
  return in_order ? in_order : with_scalar(rewriter, b, a);
}

WithScalar match_lower_bound(const Rewriter& rewriter, ValueId id) {
  if (rewriter[id].is(ScalarOp::relu)) return {rewriter[id].operands[0], 0};
  return match_with_scalar(rewriter, id, ScalarOp::max);
}

WithScalar match_scaled(const Rewriter& rewriter, ValueId id) {
  const ir::Node& node = rewriter[id];
  if (!node.is(ScalarOp::divide)) return match_with_scalar(rewriter, id, ScalarOp::multiply);
  WithScalar divided = with_scalar(rewriter, node.operands[0], node.operands[1]);
  if (divided) divided.scalar = 1 / divided.scalar;
  return divided;
}

bool is_product(const ir::Node& node) {
  return node.is<ir::Matmul>() || node.is<ir::Convolution>();
}

Epilogue* epilogue_of(ir::Op& op) {
  if (auto* matmul = std::get_if<ir::Matmul>(&op)) return &matmul->epilogue;
  if (auto* convolution = std::get_if<ir::Convolution>(&op)) return &convolution->epilogue;
  if (auto* blocks = std::get_if<ir::BlockProduct>(&op)) return &blocks->epilogue;
  auto* integers = std::get_if<ir::IntegerProduct>(&op);
  return integers != nullptr ? &integers->convolution.epilogue : nullptr;
}

const Epilogue* epilogue_of(const ir::Op& op) { return epilogue_of(const_cast<ir::Op&>(op)); }

DType declared_type(const ir::Node& product) {
  const auto* matmul = product.as<ir::Matmul>();
  return matmul != nullptr ? matmul->declared : product.as<ir::Convolution>()->declared;
}

Weights::Weights(const ir::Node& node) : dtype_(node.type.dtype) {
  const auto* constant = node.as<ir::Constant>();
  if (constant == nullptr || !is_computed_in_f32(dtype_)) return;
  data_ = constant->data->data();
  count_ = node.type.element_count();
}

float Weights::at(Index place) const {
  if (dtype_ == DType::f32) return reinterpret_cast<const float*>(data_)[place];
  return dtype_ == DType::f16 ? static_cast<float>(reinterpret_cast<const Float16*>(data_)[place])
                              : static_cast<float>(reinterpret_cast<const BFloat16*>(data_)[place]);
}

bool are_multiples(const ir::Node& weights, float unit) {
  const Weights all(weights);
  return is_run_of_multiples(all, 0, all.count(), unit);
}

bool has_filter_of_multiples(const ir::Node& filters, float unit) {
  const Weights taps(filters);
  if (taps.count() == 0) return false;
  const Index length = taps.count() / filters.type.sizes[0];
  for (Index first = 0; first < taps.count(); first += length) {
    if (is_run_of_multiples(taps, first, first + length, unit)) return true;
  }
  return false;
}

std::vector<float> largest_weights(const ir::Node& weights) {
  if (weights.type.dtype == DType::f32) return largest_of<float, std::int32_t>(weights);
  return weights.type.dtype == DType::f16 ? largest_of<Float16, std::int16_t>(weights)
                                          : largest_of<BFloat16, std::int16_t>(weights);
}

std::span<const float> floats_of(const ir::Node& node) {
  const auto* constant = node.as<ir::Constant>();
  if (constant == nullptr || node.type.dtype != DType::f32) return {};
  return {reinterpret_cast<const float*>(constant->data->data()),
          constant->data->size() / sizeof(float)};
}

}  // namespace headrace::compiler
