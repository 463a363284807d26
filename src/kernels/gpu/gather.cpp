#include "kernels/gpu/gather.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::size_t usual_rank = 3;

constexpr std::string_view follow_index = R"(
#define FOLLOW(component, length, stride) {                             \
    const i64 index = indices[at_1 + component * component_stride];     \
    if (index < -(i64)length || index >= length) {                      \
      FAIL(index, length)                                               \
      valid = false;                                                    \
    } else {                                                            \
      at_0 += (idx)(index < 0 ? index + length : index) * stride;       \
    }                                                                   \
  }
)";

// Finding an element costs more than moving it. So a row that is taken whole is cut into `parts`,
// and a thread moves the same element of each.
constexpr Index row_parts = 4, least_part = 32;

constexpr std::string_view gather_body = R"(
  EACH(place);
  LOCATE(place);
  bool valid = true;
  FOLLOW_ALL
  const idx first = place + DIVIDE(place, part) * part * (parts - 1);
  T values[MOST_PARTS];
  UNROLL for (int i = 0; i < MOST_PARTS; ++i) values[i] = valid && i < parts ? x[at_0 + i * part] : 0;
  UNROLL for (int i = 0; i < MOST_PARTS; ++i) if (i < parts) y[first + i * part] = values[i];
)";

}  // namespace

Index indexed_reach(const GatherProblem& problem) {
  Index reach = reach_of({problem.shape, {problem.data_strides, problem.index_strides}});
  for (const GatherProblem::Axis& axis : problem.axes) {
    reach += reach_of({{axis.length}, {{axis.stride}}}) + std::abs(problem.component_stride);
  }
  return reach;
}

void add_indices(KernelCall& call, Slot indices, const GatherProblem& problem) {
  std::string follow_all;
  for (std::size_t axis = 0; axis < problem.axes.size(); ++axis) {
    call.index(fmt::format("length_{}", axis), problem.axes[axis].length)
        .index(fmt::format("step_{}", axis), problem.axes[axis].stride);
    follow_all += fmt::format("FOLLOW({0}, length_{0}, step_{0}) ", axis);
  }
  call.declare(follow_index)
      .define("FOLLOW_ALL", follow_all)
      .input("indices", stored_type(problem.index_dtype), {indices})
      .failure()
      .index("component_stride", problem.component_stride);
}

KernelPointer make_kernel(const GatherProblem& problem, const EmitTarget& target) {
  LoopNest nest{problem.shape, {problem.data_strides, problem.index_strides}};
  nest.merge_axes();
  nest.pad_to(usual_rank);
  Index& row = nest.shape.back();
  const bool is_cut = nest.strides[0].back() == 1 && nest.strides[1].back() == 0 &&
                      row % row_parts == 0 && row >= row_parts * least_part;
  if (is_cut) row /= row_parts;
  KernelCall call(target, "gather", indexed_reach(problem));
  add_indices(call, GatherProblem::indices, problem);
  Step step = call.define("T", bits_type(size_of(problem.dtype)))
                  .define("MOST_PARTS", row_parts)
                  .input("x", "T", {GatherProblem::data})
                  .output("y", "T", {GatherProblem::output})
                  .divisor("part", row)
                  .integer("parts", is_cut ? row_parts : 1)
                  .locate(nest, nest.shape.size())
                  .finish_each(gather_body, product(nest.shape));
  if (!call.fits()) return nullptr;
  return std::make_unique<EmittedKernel>(
      EmittedKernel{.name = "gather", .steps = {std::move(step)}, .can_fail = true});
}

}  // namespace headrace::kernels::gpu
