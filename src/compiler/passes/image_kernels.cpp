// Gives the composites on images to kernels, where their types and sizes suit those.

#include <algorithm>

#include "base/floats.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/rules.hpp"
#include "compiler/target.hpp"
#include "graph/composites/sampling.hpp"
#include "graph/composites/window_places.hpp"

namespace headrace::compiler {
namespace {

using compose::Interpolation;

// Whether f32 holds each of its values, and is what the decompositions compute it in.
bool fits_f32(DType dtype) { return dtype == DType::f32 || size_of(dtype) < 4; }

Value resample(const compose::Resize& op, const compose::Values& in) {
  const DType dtype = in[0].dtype();
  const bool weighs = op.mode != Interpolation::nearest;
  if (weighs && (!fits_f32(dtype) || dtype == DType::boolean)) return {};
  const std::vector<compose::Resize::Taps> all = op.taps(in);
  const auto suits = [](const compose::Resize::Taps& taps) {
    return !taps.starts.empty() && taps.count <= kernels::WindowAxis::most_taps;
  };
  if (all.empty() || !std::ranges::all_of(all, suits)) return {};
  // What lies outside the region is rounded with the rest.
  const bool stays_bytes =
      dtype == DType::u8 && op.mapping != compose::Resize::Mapping::tf_crop_and_resize;
  const bool widens = weighs && !stays_bytes;
  compose::Values operands{widens ? compose::as(in[0], DType::f32) : in[0]};
  ir::Resample kernel;
  for (const compose::Resize::Taps& taps : all) {
    kernel.axes.push_back(taps.axis);
    operands.push_back(compose::integers(in[0], taps.starts));
    operands.push_back(weighs ? compose::numbers(in[0], DType::f32, taps.weights,
                                                 {std::ssize(taps.starts), taps.count})
                              : Value());
  }
  Value y = compose::node(kernel, operands);
  for (const compose::Resize::Taps& taps : all) y = op.fill_outside(y, taps, taps.axis);
  return compose::as(widens && !is_floating(dtype) ? round(y) : y, dtype);
}

Value sample(const compose::Sampler& op, const compose::Values& in) {
  using kernels::SampleProblem;
  const Indices sizes = compose::sizes_of(in[0]), spatial = compose::part_of(sizes, 2);
  const auto is_f32 = [](const Value& x) { return x.dtype() == DType::f32; };
  if (!is_computed_in_f32(in[0].dtype()) || !is_f32(in[1]) ||
      spatial.size() > SampleProblem::most_axes ||
      std::ranges::max(spatial) > SampleProblem::most_size ||
      ir::product(compose::part_of(sizes, 1)) > SampleProblem::most_elements ||
      compose::sizes_of(in[1])[0] != sizes[0]) {
    return {};
  }
  const ir::Sample kernel{op.mode == Interpolation::nearest  ? 1
                          : op.mode == Interpolation::linear ? 2
                                                             : 4,
                          op.border == compose::Sampler::Border::zeros,
                          op.border == compose::Sampler::Border::reflection, op.corners_aligned};
  compose::Values operands = in;
  operands[0] = compose::widened(in[0]);
  return compose::as(compose::node(kernel, operands), in[0].dtype());
}

Value find_maxima(const compose::MaxPoolIndices& op, const compose::Values& in) {
  if (!fits_f32(in[0].dtype()) || ir::product(op.op.sizes) > kernels::WindowAxis::most_taps)
    return {};
  return compose::node(ir::PoolIndices{op.op, op.column_major}, {compose::as(in[0], DType::f32)});
}

Value fold_columns(const compose::Col2Im& op, const compose::Values& in) {
  if (!is_computed_in_f32(in[0].dtype())) return {};
  const Indices sizes = compose::sizes_of(op.split_columns(in));
  const ir::Fold kernel{op.window, compose::integers_of(in[1]), compose::integers_of(in[2])};
  const Index taps = ir::product(kernel.block);
  if (kernel.block.empty() || taps > kernels::WindowAxis::most_taps) return {};
  const Value columns = reshape(compose::widened(in[0]), {sizes[0], sizes[1], taps, -1});
  return compose::as(compose::node(kernel, {columns}), in[0].dtype());
}

template <class Op>
ValueId try_kernel(Rewriter& rewriter, ValueId id,
                   Value (*build)(const Op&, const compose::Values&)) {
  const ir::Node& node = rewriter[id];
  const Op* const op = compose::composite_of<Op>(node);
  if (op == nullptr ||
      !node.as<ir::Composite>()->can_decompose({rewriter.program(), node.operands}) ||
      rewriter[node.operands[0]].type.element_count() == 0) {
    return absent;
  }
  ir::Builder builder = rewriter.builder(id);
  const std::vector<ValueId> results = compose::with_values(
      builder, node.operands,
      [&](const compose::Values& in) { return compose::Values{build(*op, in)}; });
  return results[0] != absent ? builder.tuple(results) : absent;
}

}  // namespace

ValueId choose_image_kernel(Rewriter& rewriter, ValueId id, const Target& target) {
  if (!target.traits().has_image_kernels) return absent;
  ValueId kernel = try_kernel(rewriter, id, resample);
  if (kernel == absent) kernel = try_kernel(rewriter, id, sample);
  if (kernel == absent) kernel = try_kernel(rewriter, id, find_maxima);
  return kernel != absent ? kernel : try_kernel(rewriter, id, fold_columns);
}

}  // namespace headrace::compiler
