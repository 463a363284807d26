#include "graph/ops/indexing.hpp"

#include <algorithm>

#include "base/fail.hpp"

namespace headrace::ir {
namespace {

// Checks the indices' type, and says whether the ranks are known.
bool check_indices(const Operands& operands) {
  const DType dtype = operands[1].dtype;
  if (dtype != DType::i32 && dtype != DType::i64) {
    reject("indices must be i32 or i64, but are {}", to_string(dtype));
  }
  return operands.ranked();
}

[[noreturn]] void refuse(const Operands& operands) {
  reject("indices of shape {} do not fit data of shape {}", describe_sizes(operands[1].sizes),
         describe_sizes(operands[0].sizes));
}

}  // namespace

Type Gather::infer(const Operands& operands) const {
  Type result = operands[0];
  if (!check_indices(operands)) return Type::unranked(result.dtype);
  const Indices& indices = operands[1].sizes;
  const auto place = result.sizes.erase(result.sizes.begin() + normalize_axis(axis, result.rank()));
  result.sizes.insert(place, indices.begin(), indices.end());
  return result;
}

Type GatherElements::infer(const Operands& operands) const {
  const Type& data = operands[0];
  if (!check_indices(operands)) return Type::unranked(data.dtype);
  const Indices& indices = operands[1].sizes;
  if (indices.size() != data.sizes.size()) refuse(operands);
  const Index replaced = normalize_axis(axis, data.rank());
  for (Index each = 0; each < data.rank(); ++each) {
    const Index size = data.sizes[each];
    if (each != replaced && is_known(size) && indices[each] > size) refuse(operands);
  }
  return {data.dtype, indices};
}

Type GatherND::infer(const Operands& operands) const {
  const Type& data = operands[0];
  if (!check_indices(operands)) return Type::unranked(data.dtype);
  Indices sizes = operands[1].sizes;
  if (batch_axes < 0 || batch_axes >= std::ssize(sizes)) refuse(operands);
  const Index coordinates = sizes.back();
  if (!is_known(coordinates)) return Type::unranked(data.dtype);
  if (coordinates < 1 || batch_axes + coordinates > data.rank()) refuse(operands);
  for (Index axis = 0; axis < batch_axes; ++axis) {
    if (differ(sizes[axis], data.sizes[axis])) refuse(operands);
  }
  sizes.pop_back();
  sizes.insert(sizes.end(), data.sizes.begin() + batch_axes + coordinates, data.sizes.end());
  return {data.dtype, std::move(sizes)};
}

Type Scatter::infer(const Operands& operands) const {
  const Type& data = operands[0];
  const Type& updates = operands[2];
  if (updates.dtype != data.dtype) {
    reject("the updates are {}, but the data is {}", to_string(updates.dtype),
           to_string(data.dtype));
  }
  if (data.dtype == DType::boolean && (combine == ScalarOp::add || combine == ScalarOp::multiply)) {
    reject("bool updates cannot be added or multiplied; use max or min");
  }
  const Type places = axis ? GatherElements{*axis}.infer(operands) : GatherND{}.infer(operands);
  if (places.ranked && !may_be_equal(places.sizes, updates.sizes)) {
    reject("the indices call for updates of shape {}, but they have {}",
           describe_sizes(places.sizes), describe_sizes(updates.sizes));
  }
  const auto is_empty = [](const Type& type) { return std::ranges::count(type.sizes, 0) != 0; };
  if (is_empty(data) && updates.is_static() && !is_empty(updates)) {
    reject("every index is out of range for data of shape {}", describe_sizes(data.sizes));
  }
  return data;
}

Type ChooseToken::infer(const Operands& operands) {
  return {DType::i32, Indices{operands[1].sizes[0], 2}};
}

Type Sort::infer(const Operands& operands) {
  operands.scalar(1);
  const auto count = operands.integers(1);
  Type type = operands[0];
  type.dtype = DType::i64;
  if (!type.ranked) return type;
  Index& length = type.sizes[normalize_axis(-1, type.rank())];
  if (count && (count->front() < 0 || (is_known(length) && count->front() > length))) {
    reject("cannot take {} elements from an axis of {}", count->front(),
           describe_sizes({&length, 1}));
  }
  length = count ? count->front() : unknown;
  return type;
}

Type NonZero::infer(const Operands& operands) {
  const auto count = operands.integers(1);
  return {DType::i64,
          {operands[0].ranked ? operands[0].rank() : unknown, count ? count->front() : unknown}};
}

}  // namespace headrace::ir
