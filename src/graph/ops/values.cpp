#include "graph/ops/values.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"

namespace headrace::ir {
namespace {

void require_boolean(DType dtype) {
  if (dtype != DType::boolean) reject("expected bool, got {}", to_string(dtype));
}

DType result_dtype(const Elementwise& node, const Operands& operands) {
  using enum ScalarOp;
  const ScalarOp op = node.op;
  if (op == cast) return node.target;
  // Only the compiler makes these two.
  if (op == quantize) return DType::u8;
  if (op == dequantize) return DType::f32;
  if (op == select) {
    require_boolean(operands[0].dtype);
    return operands.common_dtype(1, 3);
  }
  const DType dtype = operands.common_dtype(0, operands.size());
  using enum ScalarOpTraits::Domain;
  const ScalarOpTraits traits = traits_of(op);
  if (traits.domain == bools) require_boolean(dtype);
  if (traits.domain == floats) operands.require_floating();
  if (traits.domain == numbers) operands.require_number();
  if (traits.domain == integers && !is_integer(dtype))
    reject("expected integers, got {}", to_string(dtype));
  return traits.gives_bool ? DType::boolean : dtype;
}

// In unsigned arithmetic, since the distance between two i64 values need not be one.
std::uint64_t integer_steps(Index start, Index limit, Index step) {
  if (step > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = static_cast<std::uint64_t>(std::max(start, limit)) -
                        static_cast<std::uint64_t>(std::min(start, limit));
  const auto bits = static_cast<std::uint64_t>(step);
  return (distance - 1) / (step > 0 ? bits : -bits) + 1;
}

}  // namespace

Type Assign::infer(const Operands& operands) {
  const Type& value = operands[0];
  const Type& variable = operands[1];
  if (value.dtype != variable.dtype ||
      (value.ranked && !may_be_equal(value.sizes, variable.sizes))) {
    reject("the variable is {} {}, but the value is {} {}", to_string(variable.dtype),
           describe_sizes(variable.sizes), to_string(value.dtype), describe_sizes(value.sizes));
  }
  return variable;
}

Type Elementwise::infer(const Operands& operands) const {
  const DType dtype = result_dtype(*this, operands);
  if (!operands.ranked()) return Type::unranked(dtype);
  Indices sizes = operands[0].sizes;
  for (int index = 1; index < operand_count(op); ++index) {
    sizes = broadcast(sizes, operands[index].sizes);
  }
  return {dtype, std::move(sizes)};
}

Type BitCast::infer(const Operands& operands) const {
  Type type = operands[0];
  if (size_of(type.dtype) != size_of(target) || target == DType::boolean) {
    reject("the bits of {} cannot be read as {}", to_string(type.dtype), to_string(target));
  }
  type.dtype = target;
  return type;
}

Type Range::infer(const Operands& operands) {
  operands.require_number();
  const DType dtype = operands.common_dtype(0, 3);
  const auto start = operands.scalar(0);
  const auto limit = operands.scalar(1);
  const auto step = operands.scalar(2);
  if (step == 0.0) reject("the step is 0");
  if (!start || !limit || !step) return Type::of_rank(dtype, 1);

  double count = std::ceil((*limit - *start) / *step);
  if (is_integer(dtype)) {
    count = static_cast<double>(integer_steps(operands.integers(0)->front(),
                                              operands.integers(1)->front(),
                                              operands.integers(2)->front()));
  }
  if (!(count < 0x1p53)) reject("there is no end from {} to {} by {}", *start, *limit, *step);
  return {dtype, {static_cast<Index>(std::max(count, 0.0))}};
}

}  // namespace headrace::ir
