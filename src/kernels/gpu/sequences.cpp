// Running sums, counting, sorting, and the places of true elements.

#include "kernels/gpu/lines.hpp"
#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

// Each lane sums a stretch of the line, learns the sum of those before it, and goes over it again.
constexpr std::string_view scan_body = R"(
  SHARED A slots[GROUP_SIZE];
  FIND_LINE(GROUP);
  const idx stretch = (length + lanes - 1) / lanes;
  const idx begin = lane * stretch, end = LESSER(length, begin + stretch);
  const idx origin = reverse ? first + (length - 1) * inner : first, stride = reverse ? -inner : inner;
  A total = 0, before = 0;
  for (idx i = begin; i < end; ++i) total += x[origin + i * stride];
  ACROSS_LANES(mask) {
    const A other = exchange(total, mask, slots);
    if ((THREAD & mask) != 0) before += other;
    total += other;
  }
  for (idx i = begin; live && i < end; ++i) {
    const A after = before + x[origin + i * stride];
    y[origin + i * stride] = (Y)(exclusive ? before : after);
    before = after;
  }
)";

constexpr std::string_view iota_body = R"(
  EACH(position);
  y[position] = position;
)";

constexpr std::string_view coordinate_body = R"(
  EACH(position);
  if (x[position] != 0 && ranks[position] < found) y[ranks[position]] = position / stride % size;
)";

// An element's place is the number of those that come before it, which takes no cooperation.
constexpr std::string_view sort_body = R"(
  EACH(position);
  const idx row = position / length, own = position % length;
  const A mine = LOAD(x[position]);
  idx place = 0;
  for (idx i = 0; i < length && place < kept; ++i) {
    const A other = LOAD(x[row * length + i]);
    const bool below = other < mine || (mine != mine && other == other);
    const bool above = mine < other || (other != other && mine == mine);
    place += below || above ? above == (descending != 0) : i < own;
  }
  if (place < kept) y[row * kept + place] = own;
)";
constexpr Index longest_sorted_row = 1 << 15;

// Integers are summed as unsigned ones, which wrap.
Step scan_step(const Target& target, const ScanProblem& problem, DType input, Operand output) {
  const bool floating = is_floating(problem.dtype);
  const Lines lines(target, problem.outer, problem.length, problem.inner);
  Call call(target, "scan", lines.count * lines.length);
  call.define("Y", floating ? stored_type(problem.dtype) : bits_type(size_of(problem.dtype)))
      .define("A", floating ? "Y" : "u64");
  declare_exchange(call, "exchange", "A");
  lines.add_to(call);
  return call.input("x", stored_type(input), {0})
      .output("y", "Y", output)
      .integer("exclusive", problem.exclusive ? 1 : 0)
      .integer("reverse", problem.reverse ? 1 : 0)
      .finish(scan_body, lines.groups);
}

}  // namespace

KernelPointer make_kernel(const ScanProblem& problem, const Target& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  return single_step("scan", scan_step(target, problem, problem.dtype, {1}));
}

KernelPointer make_kernel(const SortProblem& problem, const Target& target) {
  if (!supports(target, problem.dtype) || problem.length > longest_sorted_row) return nullptr;
  const Index count = problem.rows * problem.length;
  const std::string load = load_expression(problem.dtype, "stored");
  Call call(target, "sort", count);
  declare_scalar_functions(call, load);
  return single_step("sort", call.define("A", register_type(problem.dtype))
                                 .define("LOAD(stored)", load)
                                 .input("x", stored_type(problem.dtype), {0})
                                 .output("y", "i64", {1})
                                 .index("length", problem.length)
                                 .index("kept", problem.count)
                                 .integer("descending", problem.descending ? 1 : 0)
                                 .finish_each(sort_body, count));
}

KernelPointer make_kernel(const IotaProblem& problem, const Target& target) {
  return single_step("iota", Call(target, "iota", problem.length)
                                 .output("y", "i64", {0})
                                 .finish_each(iota_body, problem.length));
}

KernelPointer make_kernel(const NonZeroProblem& problem, const Target& target) {
  const Index count = product(problem.shape);
  const Operand ranks{Operand::workspace};
  auto kernel = std::make_unique<Kernel>(
      Kernel{.name = "nonzero",
             .steps = {scan_step(target, {.dtype = DType::i64, .length = count, .exclusive = true},
                                 DType::boolean, ranks)},
             .workspace_bytes = 8 * static_cast<std::size_t>(count)});
  Index stride = count;
  for (std::size_t axis = 0; axis < problem.shape.size(); ++axis) {
    stride /= problem.shape[axis];
    kernel->steps.push_back(Call(target, "coordinate", count)
                                .input("x", "u8", {0})
                                .input("ranks", "i64", ranks)
                                .output("y", "i64", {1, 8 * axis * problem.count})
                                .index("found", problem.count)
                                .index("stride", stride)
                                .index("size", problem.shape[axis])
                                .finish_each(coordinate_body, count));
  }
  return kernel;
}

}  // namespace headrace::kernels::gpu
