#include "base/fail.hpp"
#include "graph/api/composite.hpp"
#include "graph/api/new_node.hpp"

namespace headrace {
namespace {

using detail::NewNode;

/// (flags): how many are true, as an i64.
struct CountTrue {
  static ir::Type infer(const ir::Operands& /*in*/) { return {DType::i64, {}}; }
  // Groups of flags are first added up as bytes, so that few have to be widened.
  static Value decompose(const compose::Values& in) {
    constexpr ir::Index group = 128, least_groups = 64;
    const ir::Index count = compose::type_of(in[0]).element_count(), groups = count / group;
    if (groups < least_groups) return sum(cast(in[0], DType::i64));
    const Value stored = reshape(compose::node(ir::BitCast{DType::u8}, {in[0]}), {count});
    const Value bytes = minimum(stored, 1);  // Any byte but 0 is true.
    const Value sums = sum(reshape(slice(bytes, 0, 0, group * groups), {group, groups}), {0});
    return sum(cast(concat({sums, slice(bytes, 0, group * groups)}, 0), DType::i64));
  }
  HEADRACE_ATTRIBUTES(CountTrue);
};

Value with_list(std::string_view name, ir::Op op, const Value& x, const ir::Indices& list) {
  NewNode node(name, x);
  return node.result(std::move(op), {node.anchor(), node.integers(list)});
}

Value with_value(std::string_view name, ir::Op op, const Value& x, const Value& second) {
  NewNode node(name, x);
  return node.result(std::move(op), {node.anchor(), node.operand(second)});
}

Value scatter(std::string_view name, std::optional<ir::Index> axis, ScatterMode mode,
              const Value& data, const Value& indices, const Value& updates) {
  ir::Scatter op{axis};
  if (mode == ScatterMode::add) op.combine = ScalarOp::add;
  if (mode == ScatterMode::multiply) op.combine = ScalarOp::multiply;
  if (mode == ScatterMode::min) op.combine = ScalarOp::min;
  if (mode == ScatterMode::max) op.combine = ScalarOp::max;
  NewNode node(name, data);
  return node.result(op, {node.anchor(), node.operand(indices), node.operand(updates)});
}

Value alone(std::string_view name, ir::Op op, const Value& x) {
  NewNode node(name, x);
  return node.result(std::move(op), {node.anchor()});
}

}  // namespace

Value shape_of(const Value& x) { return alone("shape_of", ir::ShapeOf{}, x); }
Value flatten(const Value& x, std::int64_t axis) { return alone("flatten", ir::Flatten{axis}, x); }
Value transpose(const Value& x, const Axes& order) {
  return alone("transpose", ir::Transpose{order}, x);
}

Value reshape(const Value& x, const Shape& sizes) {
  return with_list("reshape", ir::Reshape{}, x, sizes);
}
Value reshape(const Value& x, const Value& sizes) {
  return with_value("reshape", ir::Reshape{}, x, sizes);
}
Value expand(const Value& x, const Shape& sizes) {
  return with_list("expand", ir::Expand{}, x, sizes);
}
Value expand(const Value& x, const Value& sizes) {
  return with_value("expand", ir::Expand{}, x, sizes);
}
Value squeeze(const Value& x, const Axes& axes) {
  return with_list("squeeze", ir::Squeeze{}, x, axes);
}
Value unsqueeze(const Value& x, const Axes& axes) {
  return with_list("unsqueeze", ir::Unsqueeze{}, x, axes);
}

Value slice(const Value& x, std::int64_t axis, std::int64_t start, std::int64_t end,
            std::int64_t step) {
  NewNode node("slice", x);
  return node.result(ir::Slice{}, {node.anchor(), node.integers({start}), node.integers({end}),
                                   node.integers({axis}), node.integers({step})});
}

Value concat(const std::vector<Value>& parts, std::int64_t axis) {
  if (parts.empty()) reject("concat: there are no parts to join");
  NewNode node("concat", parts.front());
  std::vector<ir::ValueId> operands;
  operands.reserve(parts.size());
  for (const Value& part : parts) operands.push_back(node.operand(part));
  return node.result(ir::Concat{axis}, std::move(operands));
}

Value pad(const Value& x, const std::vector<std::int64_t>& before,
          const std::vector<std::int64_t>& after, const Operand& fill) {
  NewNode node("pad", x);
  if (before.size() != after.size()) {
    node.refuse(
        fmt::format("there are {} amounts before and {} after", before.size(), after.size()));
  }
  ir::Indices amounts = before;
  amounts.insert(amounts.end(), after.begin(), after.end());
  return node.result(ir::Pad{}, {node.anchor(), node.operand(fill), node.integers(amounts)});
}

Value range(const Operand& start, const Operand& limit, const Operand& step) {
  NewNode node("range", {&start, &limit, &step});
  return node.result(ir::Range{}, {node.operand(start), node.operand(limit), node.operand(step)});
}

Value gather(const Value& data, const Value& indices, std::int64_t axis) {
  return with_value("gather", ir::Gather{axis}, data, indices);
}

Value gather_elements(const Value& data, const Value& indices, std::int64_t axis) {
  return with_value("gather_elements", ir::GatherElements{axis}, data, indices);
}

Value gather_nd(const Value& data, const Value& indices, std::int64_t batch_axes) {
  return with_value("gather_nd", ir::GatherND{batch_axes}, data, indices);
}

Value scatter_elements(const Value& data, const Value& indices, const Value& updates,
                       std::int64_t axis, ScatterMode mode) {
  return scatter("scatter_elements", axis, mode, data, indices, updates);
}

Value scatter_nd(const Value& data, const Value& indices, const Value& updates, ScatterMode mode) {
  return scatter("scatter_nd", std::nullopt, mode, data, indices, updates);
}

Value non_zero(const Value& x) {
  const compose::Scope scope("non_zero", x);
  const Value flags = compose::as(x, DType::boolean);
  return compose::node(ir::NonZero{}, {flags, compose::written_out(CountTrue{}, {flags})});
}

}  // namespace headrace
