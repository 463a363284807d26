// Fused elementwise programs and strided copies.
//
// The innermost axis is cut into runs of up to 16 bytes. Whether a run is moved in one access is
// decided as the kernel runs, so that one kernel serves every shape, stride and alignment. A
// group whose operands are all dense and aligned decides that once, and skips all other indexing.

#include <algorithm>

#include "kernels/gpu/scalar_code.hpp"
#include "kernels/gpu/transpose.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::size_t usual_outer_rank = 3;
// A thread loads all its runs before it computes: one run is too little in flight to fill the bus.
constexpr Index runs_per_thread = 2;

constexpr std::string_view run_access = R"(
#define IS_WHOLE(Run, from, step) \
  (step == 1 && left >= LANES && ((size_t)(from) & (sizeof(Run) - 1)) == 0)
#define LOAD(Run, run, from, step)                                                   \
  if (IS_WHOLE(Run, from, step)) {                                                   \
    run = *(GLOBAL const Run*)(from);                                                \
  } else if (step == 0) {                                                            \
    run.lane[0] = *(from);                                                           \
    UNROLL for (int i = 1; i < LANES; ++i) run.lane[i] = run.lane[0];                \
  } else {                                                                           \
    UNROLL for (int i = 0; i < LANES; ++i) run.lane[i] = (from)[i < left ? i * step : 0]; \
  }
#define STORE(Run, run, to, step)                                                    \
  if (IS_WHOLE(Run, to, step)) {                                                     \
    *(GLOBAL Run*)(to) = run;                                                        \
  } else {                                                                           \
    UNROLL for (int i = 0; i < LANES; ++i) if (i < left) (to)[i * step] = run.lane[i]; \
  }
)";

// {0} declares the inputs' runs, {1} loads them, {2} computes a lane, and {3} is the output's
// number. {4} loads dense runs, and {5} is 0 if every operand is aligned for that.
constexpr std::string_view elementwise_body = R"(
{0}  idx lefts[RUNS], places[RUNS];
  const idx first_run = GROUP * RUNS * GROUP_SIZE + THREAD;
  const bool dense = GROUP < dense_groups && ({5}) == 0;
  if (dense) {{
    UNROLL for (int turn = 0; turn < RUNS; ++turn) {{
{4}      lefts[turn] = LANES;
      places[turn] = (first_run + turn * GROUP_SIZE) * LANES;
    }}
  }} else {{
    UNROLL for (int turn = 0; turn < RUNS; ++turn) {{
      const idx run = first_run + turn * GROUP_SIZE;
      lefts[turn] = 0;
      if (run >= runs) continue;
      const idx row = run < row_runs ? 0 : (idx)((uidx)run / (uidx)row_runs);
      const idx column = (run - row * row_runs) * LANES, left = columns - column;
      LOCATE(row);
{1}      lefts[turn] = left;
      places[turn] = at_{3} + column * step_{3};
    }}
  }}
  UNROLL for (int turn = 0; turn < RUNS; ++turn) {{
    const idx left = lefts[turn];
    if (left == 0) continue;
    Run{3} result;
    UNROLL for (int lane = 0; lane < LANES; ++lane) {{
{2}    }}
    if (dense) {{
      *(GLOBAL Run{3}*)(y + places[turn]) = result;
    }} else {{
      STORE(Run{3}, result, y + places[turn], step_{3})
    }}
  }}
)";

// The type of each register.
std::vector<DType> register_types(const ElementwiseProblem& problem) {
  std::vector<DType> types;
  types.reserve(problem.inputs.size() + problem.instructions.size());
  for (const ElementwiseProblem::Input& input : problem.inputs) types.push_back(input.dtype);
  for (const auto& instruction : problem.instructions) types.push_back(instruction.dtype);
  return types;
}

std::string element_of(const ElementwiseProblem::Input& input, std::size_t number) {
  return fmt::format("in_{}{}", number, input.scalar ? "" : "[turn].lane[lane]");
}

std::string lane_code(const ElementwiseProblem& problem, const std::vector<DType>& types) {
  if (problem.instructions.empty()) {
    return fmt::format("      result.lane[lane] = {};\n",
                       element_of(problem.inputs.back(), types.size() - 1));
  }
  std::string code;
  std::size_t next = 0;
  const auto assign = [&](const std::string& value) {
    code += fmt::format("      const {} r{} = {};\n", register_type(types[next]), next, value);
    ++next;
  };
  for (const ElementwiseProblem::Input& input : problem.inputs) {
    assign(load_expression(input.dtype, element_of(input, next)));
  }
  for (const auto& [op, dtype, operands] : problem.instructions) {
    std::array<std::string, 3> names;
    for (int i = 0; i < operand_count(op); ++i) names[i] = fmt::format("r{}", operands[i]);
    assign(scalar_expression(op, types[operands[operand_count(op) - 1]], dtype, names));
  }
  return code + fmt::format("      result.lane[lane] = {};\n",
                            store_expression(types.back(), fmt::format("r{}", next - 1)));
}

// Walks the output in the order of its memory.
LoopNest make_nest(const ElementwiseProblem& problem) {
  LoopNest nest{problem.shape};
  for (const ElementwiseProblem::Input& input : problem.inputs)
    nest.strides.push_back(input.strides);
  nest.strides.push_back(problem.output_strides);
  nest.sort_axes(problem.inputs.size());
  nest.merge_axes();
  nest.pad_to(usual_outer_rank + 1);
  return nest;
}

std::optional<Step> step_in_runs(const ElementwiseProblem& problem, const LoopNest& nest,
                                 const EmitTarget& target) {
  const std::vector<DType> types = register_types(problem);
  const bool copies = problem.instructions.empty();
  if (!copies && !std::ranges::all_of(types, [&](DType type) { return supports(target, type); })) {
    return std::nullopt;
  }
  const std::size_t output = problem.inputs.size();
  KernelCall call(target, copies ? "strided_copy" : "elementwise", reach_of(nest));

  std::size_t widest = 2;  // More than 8 lanes would only make the code longer.
  std::string types_code;
  std::string arrays;
  std::string loads;
  std::string dense_loads;
  std::string misalignment = fmt::format("(size_t)y % sizeof(Run{})", output);
  const Index columns = nest.shape.back();
  bool dense = columns == product(nest.shape);
  for (std::size_t operand = 0; operand <= output; ++operand) {
    const DType dtype = operand == output ? types.back() : types[operand];
    const std::string_view type = copies ? bits_type(size_of(dtype)) : stored_type(dtype);
    if (operand != output && problem.inputs[operand].scalar) {
      call.input(fmt::format("x_{}", operand), type, {problem.input(operand)});
      arrays += fmt::format("  const {1} in_{0} = *x_{0};\n", operand, type);
      continue;
    }
    widest = std::max(widest, size_of(dtype));
    types_code += fmt::format("typedef RUN_OF({}) Run{};\n", type, operand);
    call.index(fmt::format("step_{}", operand), nest.strides[operand].back());
    dense = dense && nest.strides[operand].back() == 1;
    if (operand == output) {
      call.output("y", type, {problem.output()});
      break;
    }
    call.input(fmt::format("x_{}", operand), type, {problem.input(operand)});
    arrays += fmt::format("  Run{0} in_{0}[RUNS];\n", operand);
    loads += fmt::format(
        "      LOAD(Run{0}, in_{0}[turn], x_{0} + at_{0} + column * step_{0}, step_{0})\n",
        operand);
    dense_loads += fmt::format(
        "      in_{0}[turn] = ((GLOBAL const Run{0}*)x_{0} + first_run)[turn * GROUP_SIZE];\n",
        operand);
    misalignment += fmt::format(" | (size_t)x_{0} % sizeof(Run{0})", operand);
  }
  const auto lanes = static_cast<Index>(16 / widest);
  const Index row_runs = divide_up(columns, lanes);
  const Index runs = product(nest.shape) / columns * row_runs;
  const std::string lane = lane_code(problem, types);
  declare_scalar_functions(call, lane);
  call.define("LANES", lanes)
      .define("RUNS", runs_per_thread)
      .declare(run_access)
      .declare(types_code)
      .index("runs", runs)
      .index("row_runs", row_runs)
      .index("columns", columns)
      .index("dense_groups", dense ? columns / (lanes * runs_per_thread * group_size) : 0)
      .locate(nest, nest.shape.size() - 1);
  if (!call.fits()) return std::nullopt;
  return call.finish(fmt::format(fmt::runtime(elementwise_body), arrays, loads, lane, output,
                                 dense_loads, misalignment),
                     divide_up(runs, runs_per_thread * group_size));
}

}  // namespace

KernelPointer make_kernel(const ElementwiseProblem& problem, const EmitTarget& target) {
  const LoopNest nest = make_nest(problem);
  std::optional<Step> step = step_in_runs(problem, nest, target);
  if (!step) return nullptr;
  const bool copies = problem.instructions.empty();
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = copies ? "copy" : "elementwise", .steps = {std::move(*step)}});
  if (copies && problem.inputs.size() == 1) {
    tile_if_transposed(*kernel, target, problem, nest);
  }
  return kernel;
}

}  // namespace headrace::kernels::gpu
