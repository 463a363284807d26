// Gather and scatter. A run goes on after a bad index, and is failed when it has ended.

#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::size_t usual_rank = 3;

// Moves `at_0` to the element that the indices at `at_1` select.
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

constexpr std::string_view gather_body = R"(
  EACH(place);
  LOCATE(place);
  bool valid = true;
  FOLLOW_ALL
  y[place] = valid ? x[at_0] : 0;
)";

// One thread makes all the updates that might meet, in their order. That needs no atomic operation,
// which most types lack, and gives the same sums every time.
constexpr std::string_view scatter_body = R"(
  EACH(place);
  own_LOCATE(place);
  for (idx turn = 0; turn < turns; ++turn) {
    LOCATE(turn);
    at_0 += own_at_0;
    at_1 += own_at_1;
    bool valid = true;
    FOLLOW_ALL
    if (valid) y[at_0] = COMBINE(y[at_0], x[at_2 + own_at_2]);
  }
)";

Call start(const Target& target, const char* name, const GatherProblem& problem,
           std::string_view type) {
  Index reach = reach_of({problem.shape, {problem.data_strides, problem.index_strides}});
  for (const GatherProblem::Axis& axis : problem.axes) {
    reach += reach_of({{axis.length}, {{axis.stride}}}) + std::abs(problem.component_stride);
  }
  Call call(target, name, reach);
  std::string follow_all;
  for (std::size_t axis = 0; axis < problem.axes.size(); ++axis) {
    call.index(fmt::format("length_{}", axis), problem.axes[axis].length)
        .index(fmt::format("step_{}", axis), problem.axes[axis].stride);
    follow_all += fmt::format("FOLLOW({0}, length_{0}, step_{0}) ", axis);
  }
  call.declare(follow_index)
      .define("FOLLOW_ALL", follow_all)
      .input("x", type, {0})
      .input("indices", stored_type(problem.index_dtype), {1})
      .output("y", type, {2})
      .failure()
      .index("component_stride", problem.component_stride);
  return call;
}

KernelPointer finish(std::string_view name, Call& call, std::string_view body, Index count) {
  Step step = call.finish_each(body, count);
  if (!call.fits()) return nullptr;
  return std::make_unique<Kernel>(
      Kernel{.name = name, .steps = {std::move(step)}, .can_fail = true});
}

}  // namespace

KernelPointer make_kernel(const GatherProblem& problem, const Target& target) {
  LoopNest nest{problem.shape, {problem.data_strides, problem.index_strides}};
  nest.merge_axes();
  nest.pad_to(usual_rank);
  Call call = start(target, "gather", problem, bits_type(size_of(problem.dtype)));
  return finish("gather", call.locate(nest, nest.shape.size()), gather_body, product(nest.shape));
}

KernelPointer make_kernel(const ScatterProblem& problem, const Target& target) {
  const DType dtype = problem.places.dtype;
  if (problem.combine && !supports(target, dtype)) return nullptr;
  ScatterNests nests(problem.places);
  auto& [own, turns] = nests;
  if (!problem.combine) {
    // Any of the updates that meet may stay, so each gets a thread.
    for (std::size_t operand = 0; operand < own.strides.size(); ++operand) {
      Extents& strides = own.strides[operand];
      strides.insert(strides.begin(), turns.strides[operand].begin(), turns.strides[operand].end());
      turns.strides[operand].clear();
    }
    own.shape.insert(own.shape.begin(), turns.shape.begin(), turns.shape.end());
    turns.shape.clear();
  }
  own.pad_to(usual_rank);
  turns.pad_to(1);
  Call call = start(target, "scatter", problem.places,
                    problem.combine ? stored_type(dtype) : bits_type(size_of(dtype)));
  call.define("COMBINE(a, b)",
              problem.combine ? scalar_expression(*problem.combine, dtype, dtype, {"a", "b"}) : "b")
      .locate(own, own.shape.size(), "own_")
      .locate(turns, turns.shape.size())
      .index("turns", product(turns.shape));
  return finish("scatter", call, scatter_body, product(own.shape));
}

}  // namespace headrace::kernels::gpu
