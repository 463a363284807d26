// Running sums, counting, and the places of true elements.

#include <algorithm>
#include <cmath>

#include "kernels/gpu/lines.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index scan_items = 8;  // What a thread takes of a tile.
// A line of this many tiles takes one group less time than a second launch would.
constexpr Index most_unshared_tiles = 4;
// Chunks cost a second reading of the input, which pays only with fewer groups than this for each
// compute unit.
constexpr Index fewest_scan_groups = 2;
// Twice what a compute unit holds at once, so that the last groups leave little of it idle.
constexpr Index chunks_per_unit = 16;

// A line is cut into chunks. If there are several, a first pass is `summing` each into `totals`,
// which is [outer, chunks, inner], and the second starts from the sum of the chunks before its own.
// A tile goes through shared memory, so that lanes access neighbouring elements in global memory
// and yet each sums a stretch of its own.
constexpr std::string_view scan_body = R"(
  SHARED A slots[GROUP_SIZE];
  SHARED A tile[PADDED(ITEMS * GROUP_SIZE)];
  const idx chunk = GROUP % chunks;
  FIND_LINE(GROUP / chunks);
  const idx begin = chunk * chunk_length, end = LESSER(length, begin + chunk_length);
  const idx origin = reverse ? first + (length - 1) * inner : first, stride = reverse ? -inner : inner;
  const idx first_total = line / inner * chunks * inner + line % inner;
  const int first_slot = (THREAD - THREAD % (spread * lanes)) * ITEMS + THREAD % spread;
#define SLOT(place) tile[PADDED(first_slot + (place) * spread)]
#define LOAD_TERMS(start)                                       \
  A terms[ITEMS];                                               \
  UNROLL for (int item = 0; item < ITEMS; ++item) {             \
    const idx i = start + item * lanes + lane;                  \
    terms[item] = i < end ? TERM(x[origin + i * stride]) : 0;   \
  }

  A carry = 0;
  for (idx start = begin; summing && start < end; start += ITEMS * lanes) {
    LOAD_TERMS(start)
    UNROLL for (int item = 1; item < ITEMS; ++item) terms[0] += terms[item];
    carry += terms[0];
  }
  for (idx i = lane; !summing && i < chunk; i += lanes) carry += totals[first_total + i * inner];
  ACROSS_LANES(mask) carry += exchange(carry, mask, slots);
  if (summing && live && lane == 0) totals[first_total + chunk * inner] = carry;

  for (idx start = summing ? end : begin; start < end; start += ITEMS * lanes) {
    LOAD_TERMS(start)
    UNROLL for (int item = 0; item < ITEMS; ++item) SLOT(item * lanes + lane) = terms[item];
    BARRIER();
    A sums[ITEMS], total = 0, before = 0;
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      const A after = total + SLOT(lane * ITEMS + item);
      sums[item] = exclusive ? total : after;
      total = after;
    }
    ACROSS_LANES(mask) {
      const A other = exchange(total, mask, slots);
      if ((THREAD & mask) != 0) before += other;
      total += other;
    }
    UNROLL for (int item = 0; item < ITEMS; ++item) SLOT(lane * ITEMS + item) = carry + (before + sums[item]);
    carry += total;
    BARRIER();
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      const idx i = start + item * lanes + lane;
      const A sum = SLOT(item * lanes + lane);
      if (live && i < end) { EMIT(origin + i * stride, terms[item], sum); }
    }
  }
)";

constexpr std::string_view iota_body = R"(
  EACH(position);
  y[position] = position;
)";

// The last row of `y` holds row-major positions, until it is itself turned into coordinates.
constexpr std::string_view coordinate_body = R"(
  EACH(place);
  y[row + place] = (idx)y[last_row + place] / stride % size;
)";

Index scan_chunk_length(const EmitTarget& target, const Lines& lines) {
  const Index tile = scan_items * lines.lanes;
  const bool shared = lines.groups < fewest_scan_groups * target.compute_units &&
                      lines.length > most_unshared_tiles * tile;
  if (!shared) return lines.length;
  // Each chunk reads the totals of those before it, which must stay few beside its own elements.
  const auto most = static_cast<Index>(std::sqrt(static_cast<double>(lines.length) / 2));
  const Index chunks =
      std::min(most, divide_up(chunks_per_unit * target.compute_units, lines.groups));
  return round_up(divide_up(lines.length, chunks), tile);
}

// `call` has the input `x`, and the macros `A` for the type of the sums, `TERM(element)`, and
// `EMIT(offset, term, sum)`, which stores a result. The totals have the type `problem.dtype`.
EmittedKernel scan_passes(std::string_view name, const EmitTarget& target,
                          const ScanProblem& problem, Slot output, KernelCall& call) {
  const Lines lines(target, problem.outer, problem.length, problem.inner);
  const Index chunk_length = scan_chunk_length(target, lines);
  const Index chunks = divide_up(lines.length, chunk_length);
  declare_exchange(call, "exchange", "A");
  declare_padding(call);
  lines.add_to(call);
  // With one chunk, the output stands in for the totals that nothing uses.
  call.define("ITEMS", scan_items)
      .output("totals", "A", {chunks > 1 ? Operand::workspace : output})
      .index("chunks", chunks)
      .index("chunk_length", chunk_length)
      .integer("exclusive", problem.exclusive ? 1 : 0)
      .integer("reverse", problem.reverse ? 1 : 0);
  const auto pass = [&](int summing) {
    return KernelCall(call).integer("summing", summing).finish(scan_body, lines.groups * chunks);
  };
  if (chunks == 1) return {.name = name, .steps = {pass(0)}};
  return {.name = name,
          .steps = {pass(1), pass(0)},
          .workspace_bytes = size_of(problem.dtype) * lines.count * chunks};
}

}  // namespace

// Integers are summed as unsigned ones, which wrap.
KernelPointer make_kernel(const ScanProblem& problem, const EmitTarget& target) {
  const DType dtype = problem.dtype;
  if (!supports(target, dtype)) return nullptr;
  KernelCall call(target, "scan", problem.outer * problem.length * problem.inner);
  call.define("A", is_floating(dtype) ? stored_type(dtype) : bits_type(size_of(dtype)))
      .define("TERM(element)", "element")
      .define("EMIT(offset, term, sum)", "y[offset] = sum")
      .input("x", "A", {ScanProblem::input})
      .output("y", "A", {ScanProblem::output});
  return std::make_unique<EmittedKernel>(
      scan_passes("scan", target, problem, ScanProblem::output, call));
}

KernelPointer make_kernel(const IotaProblem& problem, const EmitTarget& target) {
  return single_step("iota", KernelCall(target, "iota", problem.length)
                                 .output("y", "i64", {IotaProblem::output})
                                 .finish_each(iota_body, problem.length));
}

// The number of true elements before one is its place in the result.
KernelPointer make_kernel(const NonZeroProblem& problem, const EmitTarget& target) {
  const Index count = product(problem.shape);
  const Index rank = std::ssize(problem.shape);
  const Index last_row = (rank - 1) * problem.count;
  KernelCall call(target, "compact", count);
  call.define("A", "uidx")
      .define("TERM(element)", "(A)(element != 0)")
      .define("EMIT(offset, term, sum)", "if (term != 0 && sum < (A)found) y[sum] = offset")
      .input("x", "u8", {NonZeroProblem::input})
      .output("y", "i64", {NonZeroProblem::output, 8 * static_cast<std::size_t>(last_row)})
      .index("found", problem.count);
  auto kernel = std::make_unique<EmittedKernel>(
      scan_passes("nonzero", target, {.dtype = DType::i64, .length = count, .exclusive = true},
                  NonZeroProblem::output, call));
  Index stride = count;
  for (Index axis = 0; rank > 1 && axis < rank; ++axis) {
    stride /= problem.shape[axis];
    kernel->steps.push_back(KernelCall(target, "coordinate", std::max(count, rank * problem.count))
                                .output("y", "i64", {NonZeroProblem::output})
                                .index("row", axis * problem.count)
                                .index("last_row", last_row)
                                .index("stride", stride)
                                .index("size", problem.shape[axis])
                                .finish_each(coordinate_body, problem.count));
  }
  return kernel;
}

}  // namespace headrace::kernels::gpu
