// Attention, with or without a KV cache, and rotary embedding.

#include <algorithm>
#include <deque>

#include "compiler/lower/lowering.hpp"

namespace headrace::compiler {
namespace {

// For [batch, head, row, column], broadcasting the leading axes of size 1.
kernels::AttentionProblem::Strides four_strides(const View& view) {
  kernels::AttentionProblem::Strides strides{};
  for (Index back = 1; back <= view.rank(); ++back) {
    const Index axis = view.rank() - back;
    if (view.sizes[axis] != 1 || back <= 2) strides[4 - back] = view.strides[axis];
  }
  return strides;
}

}  // namespace

View lower_node(Lowering& lowering, const ir::Rotation& op) {
  using kernels::RotationProblem;
  const Indices& sizes = lowering.node().type.sizes;
  RotationProblem problem{.shape = {sizes[0], sizes[1], sizes[2]},
                          .depth = sizes[3],
                          .pairs = lowering.operand(1).sizes[3],
                          .interleaved = op.interleaved};
  const auto heads = [&](std::size_t index, kernels::Extents& strides) {
    const View& given = lowering.operand(index);
    const Indices all{sizes[0], sizes[1], sizes[2], given.sizes[3]};
    View view = given.strides[3] == 1 ? given : lowering.dense_operand(index);
    strides = view.broadcast(all).strides;
    strides.pop_back();
    return view;
  };
  const View x = heads(0, problem.input_strides), cosines = heads(1, problem.cosine_strides),
             sines = heads(2, problem.sine_strides);
  View result = lowering.allocate(lowering.node().type);
  lowering.launch(problem, {{RotationProblem::input, x},
                            {RotationProblem::cosines, cosines},
                            {RotationProblem::sines, sines},
                            {RotationProblem::output, result}});
  return result;
}

View lower_node(Lowering& lowering, const ir::Attention& op) {
  const ir::Type& type = lowering.node().type;
  const Index rank = type.rank();
  AxisOrder swapped = row_major(rank);
  std::swap(swapped[rank - 1], swapped[rank - 2]);
  const View q = lowering.with_contiguous_rows(lowering.operand(0));
  const View k = lowering.operand(1).transposed(swapped);
  const View v = lowering.with_contiguous_rows(lowering.operand(2));

  // Heads that were cut from rows are put back into rows, where the next matmul wants them.
  AxisOrder order = row_major(rank);
  if (rank > 2 && q.strides[rank - 3] < q.strides[rank - 2])
    std::swap(order[rank - 3], order[rank - 2]);
  View result = lowering.allocate(type, order);

  kernels::AttentionProblem problem{.batch = rank > 3 ? type.sizes[0] : 1,
                                    .heads = rank > 2 ? type.sizes[rank - 3] : 1,
                                    .queries = q.sizes[rank - 2],
                                    .keys = k.sizes[rank - 2],
                                    .depth = q.sizes.back(),
                                    .value_depth = v.sizes.back(),
                                    .scale = op.scale,
                                    .q = four_strides(q),
                                    .k = four_strides(k),
                                    .v = four_strides(v),
                                    .output = four_strides(result),
                                    .zero_nan_probabilities = op.zero_nan_probabilities,
                                    .declared = op.declared,
                                    .causal = op.causal};
  if (rank > 2) {
    const Index shared = std::max(k.sizes[rank - 3], v.sizes[rank - 3]);
    if (shared > 1) problem.sharers = problem.heads / shared;
  }
  View mask;
  if (lowering.node().operand(3) != absent) {
    mask = lowering.operand(3);
    // All the layers that share a mask share its copy.
    if (mask.rank() > 0 && mask.strides.back() != 0) {
      if (mask.sizes.back() > 1 && mask.strides.back() != 1) mask = lowering.dense_operand(3);
      mask.strides.back() = 1;
    }
    Indices score_sizes = q.sizes;
    score_sizes.back() = problem.keys;
    problem.mask = four_strides(mask.broadcast(score_sizes));
  }
  const auto scores =
      static_cast<double>(problem.batch * problem.heads * problem.queries * problem.keys);
  using kernels::AttentionProblem;
  lowering.launch(problem,
                  {{AttentionProblem::query, q},
                   {AttentionProblem::key, k},
                   {AttentionProblem::value, v},
                   {AttentionProblem::score_mask, mask},
                   {AttentionProblem::result, result}},
                  2 * scores * static_cast<double>(problem.depth + problem.value_depth));
  return result;
}

View lower_node(Lowering& lowering, const ir::CachedAttention& op) {
  using Problem = kernels::CachedAttentionProblem;
  std::deque<View> views;
  std::vector<Binding> operands;
  for (int index = 0; index < Problem::result; ++index) {
    views.push_back(index < Problem::places ? lowering.with_contiguous_rows(lowering.operand(index))
                                            : lowering.dense_operand(index));
    const bool is_cache = index >= Problem::cache(0);
    operands.push_back({is_cache ? kernels::updates(index) : kernels::reads(index), views.back()});
  }
  View result = lowering.allocate(lowering.node().type);
  operands.push_back({Problem::result, result});
  const View& cosines = views[Problem::cosines];
  lowering.launch(Problem{.rows = result.sizes[0],
                          .heads = op.heads,
                          .key_heads = op.key_heads,
                          .depth = op.depth,
                          .query_stride = views[Problem::query].strides[0],
                          .key_stride = views[Problem::key].strides[0],
                          .value_stride = views[Problem::value].strides[0],
                          .scale = static_cast<float>(op.scale),
                          .cap = static_cast<float>(op.cap),
                          .window = op.window,
                          .rotated = cosines.block >= 0 ? 2 * cosines.sizes[1] : 0,
                          .interleaved = op.interleaved,
                          .storage = op.storage,
                          .page = op.page,
                          .offset = op.offset},
                  operands);
  return result;
}

}  // namespace headrace::compiler
