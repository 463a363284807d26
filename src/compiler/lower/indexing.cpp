#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

kernels::GatherProblem element_places(const View& data, const View& indices, Index axis) {
  axis = ir::normalize_axis(axis, data.rank());
  kernels::GatherProblem problem{.data_strides = data.strides,
                                 .index_strides = indices.strides,
                                 .axes = {{data.sizes[axis], data.strides[axis]}}};
  problem.data_strides[axis] = 0;
  return problem;
}

kernels::GatherProblem coordinate_places(const View& data, const View& indices, Index batch_axes) {
  const Index first_whole = batch_axes + indices.sizes.back();
  kernels::GatherProblem problem{.component_stride = indices.strides.back()};
  for (Index axis = 0; axis < indices.rank() - 1; ++axis) {
    problem.data_strides.push_back(axis < batch_axes ? data.strides[axis] : 0);
    problem.index_strides.push_back(indices.strides[axis]);
  }
  for (Index axis = batch_axes; axis < data.rank(); ++axis) {
    if (axis < first_whole) {
      problem.axes.push_back({data.sizes[axis], data.strides[axis]});
    } else {
      problem.data_strides.push_back(data.strides[axis]);
      problem.index_strides.push_back(0);
    }
  }
  return problem;
}

// `problem` has the strides and the indexed axes.
View gather(Lowering& lowering, kernels::GatherProblem problem) {
  const ir::Type& type = lowering.node().type;
  problem.dtype = type.dtype;
  problem.index_dtype = lowering.operand(1).dtype;
  problem.shape = type.sizes;
  View result = lowering.allocate(type);
  using kernels::GatherProblem;
  lowering
      .launch(std::move(problem), {{GatherProblem::data, lowering.operand(0)},
                                   {GatherProblem::indices, lowering.operand(1)},
                                   {GatherProblem::output, result}})
      .work.bytes = lowering.operand(1).distinct_bytes() + 2 * type.bytes();
  return result;
}

}  // namespace

View lower_node(Lowering& lowering, const ir::Gather& op) {
  const View& data = lowering.operand(0);
  const View& indices = lowering.operand(1);
  const Index axis = ir::normalize_axis(op.axis, data.rank());

  // One index that is known, and in range, selects a slice.
  const auto fixed = indices.element_count() == 1
                         ? lowering.program().integers(lowering.node().operands[1])
                         : std::nullopt;
  if (const Index size = data.sizes[axis];
      fixed && fixed->front() >= -size && fixed->front() < size) {
    return lowering.reshape(data.sliced(axis, (fixed->front() + size) % size, 1),
                            lowering.node().type.sizes);
  }

  kernels::GatherProblem problem{.data_strides = data.strides,
                                 .index_strides = Indices(data.rank() - 1),
                                 .axes = {{data.sizes[axis], data.strides[axis]}}};
  const auto place = problem.data_strides.erase(problem.data_strides.begin() + axis);
  problem.data_strides.insert(place, indices.rank(), 0);
  problem.index_strides.insert(problem.index_strides.begin() + axis, indices.strides.begin(),
                               indices.strides.end());
  return gather(lowering, std::move(problem));
}

View lower_node(Lowering& lowering, const ir::GatherElements& op) {
  return gather(lowering, element_places(lowering.operand(0), lowering.operand(1), op.axis));
}

View lower_node(Lowering& lowering, const ir::GatherND& op) {
  return gather(lowering,
                coordinate_places(lowering.operand(0), lowering.operand(1), op.batch_axes));
}

View lower_node(Lowering& lowering, const ir::Scatter& op) {
  View result = lowering.allocate(lowering.node().type);
  lowering.copy(lowering.operand(0), result);
  if (lowering.operand(2).element_count() == 0) return result;
  const View& indices = lowering.operand(1);
  kernels::ScatterProblem problem{
      op.axis ? element_places(result, indices, *op.axis) : coordinate_places(result, indices, 0),
      op.combine};
  problem.places.dtype = result.dtype;
  problem.places.index_dtype = indices.dtype;
  problem.places.shape = lowering.operand(2).sizes;
  const View updates = lowering.dense_operand(2);
  using kernels::ScatterProblem;
  lowering
      .launch(std::move(problem), {{ScatterProblem::values, updates},
                                   {ScatterProblem::indices, indices},
                                   {ScatterProblem::data, result}})
      .work.bytes = indices.distinct_bytes() + 2 * updates.distinct_bytes();
  return result;
}

View lower_node(Lowering& lowering, const ir::Sort& op) {
  const View x = lowering.dense_operand(0);
  View result = lowering.allocate(lowering.node().type);
  const Index length = x.sizes.back();
  lowering.launch(kernels::SortProblem{x.dtype, x.element_count() / length, length,
                                       result.sizes.back(), op.descending},
                  {{kernels::SortProblem::input, x}, {kernels::SortProblem::output, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::ChooseToken& /*op*/) {
  using Problem = kernels::TokenChoiceProblem;
  const View logits = lowering.dense_operand(0), rules = lowering.dense_operand(1);
  const View seen = lowering.operand(2).element_count() != 0 ? lowering.dense_operand(2) : View();
  View result = lowering.allocate(lowering.node().type);
  lowering.launch(Problem{logits.sizes[0], logits.sizes[1]}, {{Problem::logits, logits},
                                                              {Problem::rules, rules},
                                                              {Problem::seen, seen},
                                                              {Problem::choices, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::NonZero& /*op*/) {
  const View flags = lowering.dense_operand(0);
  View result = lowering.allocate(lowering.node().type);
  lowering.launch(
      kernels::NonZeroProblem{flags.sizes, result.sizes[1]},
      {{kernels::NonZeroProblem::input, flags}, {kernels::NonZeroProblem::output, result}});
  return result;
}

}  // namespace headrace::compiler
