#include "graph/builder.hpp"

#include <numeric>

#include "base/dispatch.hpp"
#include "base/fail.hpp"
#include "base/floats.hpp"

namespace headrace::ir {

Index Builder::rank(ValueId id) const {
  if (!program_[id].type.ranked) {
    origin_->blame(Error(ErrorCode::unsupported, "the rank of its operand must be known"));
  }
  return program_[id].type.rank();
}

ValueId Builder::add(Op op, std::vector<ValueId> operands) {
  Node node{std::move(op), std::move(operands), {}, origin_};
  program_.infer(node);
  return program_.append(std::move(node));
}

ValueId Builder::add(Op op, std::vector<ValueId> operands, Type type) {
  return program_.append({std::move(op), std::move(operands), std::move(type), origin_});
}

ValueId Builder::add_with_results(Op op, std::vector<ValueId> operands, std::vector<Type> results) {
  if (results.size() == 1) return add(std::move(op), std::move(operands), std::move(results[0]));
  return program_.append(
      {std::move(op), std::move(operands), Node::tuple_type(), origin_, {}, std::move(results)});
}

std::vector<ValueId> Builder::results_of(ValueId node) {
  if (program_[node].results.empty()) return {node};
  std::vector<ValueId> values;
  while (values.size() < program_[node].results.size())
    values.push_back(add(Result{values.size()}, {node}));
  return values;
}

ValueId Builder::tuple(std::vector<ValueId> values) {
  return values.size() == 1 ? values.front() : add(Tuple{}, std::move(values));
}

ValueId Builder::leaf(Op op, Type type) { return add(std::move(op), {}, std::move(type)); }

ValueId Builder::constant(Type type, std::shared_ptr<const Blob> data) {
  return leaf(Constant{std::move(data)}, std::move(type));
}

ValueId Builder::integers(std::span<const Index> values) {
  return constant({DType::i64, {std::ssize(values)}},
                  Blob::copy_of(values.data(), values.size_bytes()));
}

ValueId Builder::scalar(DType dtype, double value) {
  return constant({dtype, {}}, dispatch(dtype, [&]<class T>(std::type_identity<T>) {
                    const auto element = static_cast<T>(value);
                    return Blob::copy_of(&element, sizeof element);
                  }));
}

ValueId Builder::scalar_like(ValueId like, double value) {
  const DType wanted = dtype(like);
  return cast(scalar(is_half(wanted) ? DType::f32 : wanted, value), wanted);
}

ValueId Builder::select(ValueId condition, ValueId if_true, ValueId if_false) {
  return add(Elementwise{ScalarOp::select}, {condition, if_true, if_false});
}

ValueId Builder::cast(ValueId x, DType target) {
  if (dtype(x) == target) return x;
  return add(Elementwise{ScalarOp::cast, target, is_half(dtype(x)) || is_half(target)}, {x});
}

ValueId Builder::identity(ValueId x) { return add(Elementwise{ScalarOp::cast, dtype(x)}, {x}); }

ValueId Builder::reshape(ValueId x, std::span<const Index> sizes) {
  return add(Reshape{}, {x, integers(sizes)});
}

ValueId Builder::slice(ValueId x, Index axis, Index start, Index end) {
  return add(Slice{}, {x, integers({start}), integers({end}), integers({axis})});
}

ValueId Builder::transpose_matrices(ValueId x) {
  Indices order(rank(x));
  if (order.size() < 2)
    refuse(fmt::format("expected matrices, got {}", describe_sizes(type(x).sizes)));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  return add(Transpose{std::move(order)}, {x});
}

void Builder::refuse(const std::string& why) const {
  origin_->blame(Error(ErrorCode::invalid_argument, why));
}

}  // namespace headrace::ir
