// Scatters. Updates that combine and reach the same element are made by one thread, in row-major
// order. That needs no atomic operation, which most types lack, and gives the same sums every time.

#include <limits>
#include <utility>

#include "kernels/gpu/gather.hpp"
#include "kernels/gpu/scalar_code.hpp"
#include "kernels/gpu/sort.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::size_t usual_scatter_rank = 3;
// A thread makes this many updates in turn in the time that the launches of a sort take.
constexpr Index most_unsorted_turns = 32;
// With this many threads for each compute unit, the device is busy without a sort.
constexpr Index busy_scatter_threads = 512;

// A thread takes all the updates that might meet.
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

// The offset that each index selects, as [rows, turns]. A bad index gets the greatest key.
constexpr std::string_view destination_body = R"(
  EACH(place);
  row_LOCATE(place / turns);
  LOCATE(place % turns);
  at_1 += row_at_1;
  bool valid = true;
  FOLLOW_ALL
  keys[place] = valid ? (KEY)at_0 : ~(KEY)0;
)";

// Sorted, the updates of one destination are neighbours, and the thread at the first takes them
// all. It finds their end by a galloping search, so that it can then load them in batches.
constexpr std::string_view combine_body = R"(
  EACH(place);
  const idx first = place / columns, row = first / turns, row_end = (row + 1) * turns;
  const KEY key = keys[first];
  if (key == ~(KEY)0 || (first > row * turns && keys[first - 1] == key)) return;
  idx end = first + 1, leap = 1;
  for (; leap <= row_end - end && keys[end + leap - 1] == key; leap *= 2) end += leap;
  for (leap /= 2; leap > 0; leap /= 2) {
    if (leap <= row_end - end && keys[end + leap - 1] == key) end += leap;
  }
  row_LOCATE(row);
  column_LOCATE(place - first * columns);
  const idx from = row_at_2 + column_at_2, to = row_at_0 + column_at_0 + (idx)key;
  T total = y[to];
  idx next = first;
  for (; end - next >= BATCH; next += BATCH) {
    T updates[BATCH];
    UNROLL for (int i = 0; i < BATCH; ++i) updates[i] = x[from + (idx)order[next + i] * turn_step];
    UNROLL for (int i = 0; i < BATCH; ++i) total = COMBINE(total, updates[i]);
  }
  for (; next < end; ++next) {
    const T update = x[from + (idx)order[next] * turn_step];
    total = COMBINE(total, update);
  }
  y[to] = total;
)";

// Adds the updates, the output, their type `T`, and `COMBINE(a, b)`.
void add_updates(KernelCall& call, const ScatterProblem& problem) {
  const DType dtype = problem.places.dtype;
  call.define("T", problem.combine ? stored_type(dtype) : bits_type(size_of(dtype)))
      .define("COMBINE(a, b)",
              problem.combine ? scalar_expression(*problem.combine, dtype, dtype, {"a", "b"}) : "b")
      .input("x", "T", {ScatterProblem::values})
      .output("y", "T", {ScatterProblem::data});
}

void append_axis(LoopNest& to, const LoopNest& from, std::size_t axis) {
  to.shape.push_back(from.shape[axis]);
  to.strides.resize(from.strides.size());
  for (std::size_t operand = 0; operand < from.strides.size(); ++operand) {
    to.strides[operand].push_back(from.strides[operand][axis]);
  }
}

std::optional<EmittedKernel> scatter_in_turns(const ScatterProblem& problem,
                                              const EmitTarget& target) {
  ScatterNests nests(problem.places);
  auto& [own, turns] = nests;
  if (!problem.combine) {
    // Any of the updates that meet may stay, so each gets a thread.
    for (std::size_t axis = 0; axis < own.shape.size(); ++axis) append_axis(turns, own, axis);
    own = std::exchange(turns, {{}, std::vector<Extents>(3)});
  }
  own.pad_to(usual_scatter_rank);
  turns.pad_to(1);
  KernelCall call(target, "scatter", indexed_reach(problem.places));
  add_indices(call, ScatterProblem::indices, problem.places);
  add_updates(call, problem);
  Step step = call.locate(own, own.shape.size(), "own_")
                  .locate(turns, turns.shape.size())
                  .index("turns", product(turns.shape))
                  .finish_each(scatter_body, product(own.shape));
  if (!call.fits()) return std::nullopt;
  return EmittedKernel{.name = "scatter", .steps = {std::move(step)}, .can_fail = true};
}

// Of the axes along which updates cannot meet, `rows` have indices of their own and are sorted
// apart, and `columns` share theirs and so share one sort.
std::optional<EmittedKernel> scatter_by_sorting(const ScatterProblem& problem,
                                                const EmitTarget& target) {
  ScatterNests nests(problem.places);
  auto& [own, turns] = nests;
  LoopNest rows{{}, std::vector<Extents>(3)}, columns = rows;
  for (std::size_t axis = 0; axis < own.shape.size(); ++axis) {
    append_axis(own.strides[1][axis] != 0 ? rows : columns, own, axis);
  }
  rows.pad_to(2);
  columns.pad_to(2);
  turns.pad_to(1);
  // The updates that might meet must be evenly spaced, as they are for every operator.
  LoopNest spacing{turns.shape, {turns.strides[2]}};
  spacing.merge_axes();
  spacing.pad_to(1);
  if (spacing.shape.size() > 1) return std::nullopt;

  const Index reach = indexed_reach(problem.places);
  const Index length = product(turns.shape), count = product(rows.shape) * length;
  const DType key = reach < std::numeric_limits<std::uint32_t>::max() ? DType::u32 : DType::u64;
  const Operand keys{Operand::workspace};
  EmittedKernel kernel{
      .name = "sorted scatter", .workspace_bytes = size_of(key) * count, .can_fail = true};
  KernelCall find(target, "destination", reach);
  add_indices(find, ScatterProblem::indices, problem.places);
  kernel.steps.push_back(find.define("KEY", stored_type(key))
                             .output("keys", "KEY", keys)
                             .locate(rows, rows.shape.size(), "row_")
                             .locate(turns, turns.shape.size())
                             .index("turns", length)
                             .finish_each(destination_body, count));
  const SortedRows sorted =
      append_sort(kernel, target, {key, product(rows.shape), length, length}, keys);
  KernelCall combine(target, "combine", reach);
  add_updates(combine, problem);
  kernel.steps.push_back(combine.define("KEY", stored_type(key))
                             .define("BATCH", 16)
                             .input("keys", "KEY", sorted.keys)
                             .input("order", sorted.place_type, sorted.places)
                             .locate(rows, rows.shape.size(), "row_")
                             .locate(columns, columns.shape.size(), "column_")
                             .index("turns", length)
                             .index("turn_step", spacing.strides[0][0])
                             .index("columns", product(columns.shape))
                             .finish_each(combine_body, count * product(columns.shape)));
  if (!find.fits() || !combine.fits()) return std::nullopt;
  return kernel;
}

bool sorting_pays(const ScatterProblem& problem, const EmitTarget& target) {
  const ScatterNests nests(problem.places);
  return product(nests.together.shape) > most_unsorted_turns &&
         product(nests.apart.shape) < busy_scatter_threads * target.compute_units;
}

}  // namespace

KernelPointer make_kernel(const ScatterProblem& problem, const EmitTarget& target) {
  if (problem.combine && !supports(target, problem.places.dtype)) return nullptr;
  std::optional<EmittedKernel> chosen = scatter_in_turns(problem, target);
  if (!chosen) return nullptr;
  if (std::optional<EmittedKernel> other =
          problem.combine ? scatter_by_sorting(problem, target) : std::nullopt) {
    if (sorting_pays(problem, target)) std::swap(chosen, other);
    for (const Step& step : other->steps) chosen->siblings.push_back(step.source);
    chosen->siblings.insert(chosen->siblings.end(), other->siblings.begin(), other->siblings.end());
  }
  return std::make_unique<EmittedKernel>(std::move(*chosen));
}

}  // namespace headrace::kernels::gpu
