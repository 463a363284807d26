#include "headrace/custom_operator.hpp"

#include "graph/api/composite.hpp"
#include "graph/api/resumable_operator.hpp"

namespace headrace {

/// A custom operator, for one set of input shapes.
struct detail::CustomCall {
  std::shared_ptr<const CustomOperator> op;
  std::vector<DType> dtypes;
  std::vector<Shape> shapes;
  Shape result;

  CustomTile tile_of(std::size_t index, void* const* operands) const {
    CustomTile tile;
    tile.index = index;
    tile.call_ = this;
    tile.operands_ = operands;
    return tile;
  }
};

const Shape& CustomTile::input_shape(std::size_t position) const {
  if (position >= call_->shapes.size())
    reject("it has {} inputs, so none at position {}", call_->shapes.size(), position);
  return call_->shapes[position];
}

const Shape& CustomTile::output_shape() const { return call_->result; }

const void* CustomTile::input_data(std::size_t position, DType dtype) const {
  input_shape(position);
  if (dtype != call_->dtypes[position]) {
    reject("input {} is {}, but is read as {}", position, to_string(call_->dtypes[position]),
           to_string(dtype));
  }
  return operands_[position];
}

void* CustomTile::output_data(DType dtype) const {
  if (dtype != call_->op->dtype)
    reject("the output is {}, but is written as {}", to_string(call_->op->dtype), to_string(dtype));
  return operands_[call_->shapes.size()];
}

namespace {

struct CustomFunctions : CustomOperator {
  CustomFunctions(const CustomOperator& op, compose::ResumableCompute start,
                  compose::StepBound steps)
      : CustomOperator(op), start(std::move(start)), steps(std::move(steps)) {}

  compose::ResumableCompute start;
  compose::StepBound steps;
};

std::string attribute_text(const std::shared_ptr<const CustomFunctions>& op) {
  return ir::attribute_text(op->name);
}

/// (inputs...): becomes an `ir::Call` for their sizes.
struct Custom {
  std::shared_ptr<const CustomFunctions> op;

  ir::Type infer(const ir::Operands& /*in*/) const {
    return op->rank ? ir::Type::of_rank(op->dtype, static_cast<ir::Index>(*op->rank))
                    : ir::Type::unranked(op->dtype);
  }

  Value decompose(const compose::Values& in) const {
    detail::CustomCall call{op};
    for (const Value& input : in) {
      call.dtypes.push_back(input.dtype());
      call.shapes.emplace_back(compose::sizes_of(input));
    }
    call.result = op->shape(call.shapes);
    call.result.element_count();  // Refuses a negative size.
    if (op->rank && *op->rank != call.result.size())
      reject("its shape {} does not have rank {}", to_string(call.result), *op->rank);
    const std::size_t tiles = op->tiles ? std::max<std::size_t>(op->tiles(call.shapes), 1) : 1;
    const auto function = std::make_shared<TileFunction>(TileFunction{op->name, tiles});
    if (op->steps) function->steps = op->steps(call.shapes);
    if (op->start) {
      function->start = [call, start = op->start](std::size_t index, void* const* operands) {
        return start(call.tile_of(index, operands));
      };
    } else {
      function->run = [call](std::size_t index, void* const* operands) {
        call.op->compute(call.tile_of(index, operands));
      };
    }
    return compose::node(ir::Call{function, {op->dtype, call.result}}, in);
  }

  HEADRACE_ATTRIBUTES(Custom, op);
};

}  // namespace

Value custom(const CustomOperator& op, const std::vector<Value>& inputs) {
  return compose::resumable(op, nullptr, inputs);
}

Value compose::resumable(const CustomOperator& op, ResumableCompute start, const Values& inputs,
                         StepBound steps) {
  if (op.name.empty() || !op.shape || (!op.compute && !start))
    reject("custom: an operator needs a name, a shape function and a compute function");
  if (inputs.empty()) reject("{}: it needs at least one input", op.name);
  for (const Value& input : inputs) compose::anchor_of(op.name, {input});
  const compose::Scope scope(op.name, inputs.front());
  return written_out(
      Custom{std::make_shared<const CustomFunctions>(op, std::move(start), std::move(steps))},
      inputs);
}

}  // namespace headrace
