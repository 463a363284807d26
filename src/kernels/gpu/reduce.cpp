// Reductions. A long axis is cut into chunks, whose results the same kernel then reduces in turn.

#include <algorithm>

#include "kernels/gpu/lines.hpp"
#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

// What one thread takes of a line. It sums in batches, so that rounding errors stay small.
constexpr Index most_per_lane = 1024;
// A second pass pays only if it spares each thread this many elements.
constexpr Index least_chunk_per_lane = 64;

// Lines are [outer, length, inner] and partial results [outer, chunks, inner].
constexpr std::string_view reduce_body = R"(
  SHARED A slots[GROUP_SIZE];
#if PLACES
  SHARED idx place_slots[GROUP_SIZE];
#endif
  const idx chunk = GROUP % chunks;
  FIND_LINE(GROUP / chunks);
  const idx end = LESSER(length, (chunk + 1) * chunk_length);
  A total = IDENTITY;
  idx place = -1;
  for (idx start = chunk * chunk_length + lane; start < end; start += 32 * lanes) {
    const idx stop = LESSER(end, start + 32 * lanes);
    A batch = IDENTITY;
    for (idx i = start; i < stop; i += lanes) {
      const A value = first_pass ? (A)x[first + i * inner] : partials[first + i * inner];
#if PLACES
      CONTEND(value, first_pass ? i : places[first + i * inner]);
#else
      batch = COMBINE(batch, value);
#endif
    }
#if !PLACES
    total = COMBINE(total, batch);
#endif
  }
  ACROSS_LANES(mask) {
    const A value = exchange(total, mask, slots);
#if PLACES
    CONTEND(value, exchange_place(place, mask, place_slots));
#else
    total = COMBINE(total, value);
#endif
  }
  if (live && lane == 0 && chunks == 1) y[line] = RESULT;
  if (live && lane == 0 && chunks > 1) {
    const idx at = (line / inner * chunks + chunk) * inner + line % inner;
    next_partials[at] = total;
    if (PLACES) next_places[at] = place;
  }
)";

// NaN beats every number.
constexpr std::string_view extreme_code = R"(
#define CONTEND(value, where) {                                                  \
    const idx other = where;                                                     \
    const bool tie = value == total || (value != value && total != total);       \
    const bool wins = tie ? (other > place) == (last_index != 0) : BEATS(value, total); \
    if (other >= 0 && (place < 0 || wins)) { total = value; place = other; }     \
  }
)";

// Integers are reduced in 64 bits, so that their mean does not overflow.
DType accumulator_of(DType dtype) {
  if (is_floating(dtype)) return dtype;
  return is_signed_integer(dtype) ? DType::i64 : DType::u64;
}

std::string extreme_of(DType dtype, bool highest) {
  if (is_floating(dtype)) return highest ? "INF" : "-INF";
  const int bits = dtype == DType::boolean
                       ? 1
                       : static_cast<int>(8 * size_of(dtype)) - (is_signed_integer(dtype) ? 1 : 0);
  if (!highest && !is_signed_integer(dtype)) return "0";
  return fmt::format("(A){}(~(u64)0 >> {})", highest ? "" : "~", 64 - bits);
}

void define_operation(KernelCall& call, const ReduceProblem& problem) {
  const ReduceOp op = problem.op;
  const bool places = traits_of(op).gives_index;
  call.define("T", stored_type(problem.dtype))
      .define("A", stored_type(accumulator_of(problem.dtype)))
      .define("PLACES", places ? 1 : 0);
  std::string_view result = places ? "place" : "(T)total";
  if (traits_of(op).finds_extreme) {
    const bool least = op == ReduceOp::min || op == ReduceOp::arg_min;
    call.define("IDENTITY", extreme_of(problem.dtype, least))
        .define("BEATS(a, b)", least ? "(a < b || a != a)" : "(a > b || a != a)")
        .define("COMBINE(a, b)", "(BEATS(b, a) ? b : a)")
        .declare(extreme_code);
  } else {
    const bool multiplies = op == ReduceOp::product;
    call.define("IDENTITY", multiplies ? 1 : 0)
        .define("COMBINE(a, b)",
                fmt::format("(A)(({0})a {1} ({0})b)", is_floating(problem.dtype) ? "A" : "u64",
                            multiplies ? '*' : '+'));
    if (op == ReduceOp::mean) {
      result = is_floating(problem.dtype) ? "QUOTIENT(total, (A)terms)"
                                          : "(T)(terms == 0 ? 0 : total / (A)terms)";
    }
  }
  call.define("RESULT", result);
  declare_exchange(call, "exchange", "A");
  declare_exchange(call, "exchange_place", "idx");
}

Index count_chunks(const EmitTarget& target, const Lines& lines) {
  const Index needed = divide_up(lines.length, lines.lanes * most_per_lane);
  const Index filling = std::min(divide_up(4 * target.compute_units, lines.groups),
                                 lines.length / (lines.lanes * least_chunk_per_lane));
  return std::max({Index{1}, needed, filling});
}

}  // namespace

KernelPointer make_kernel(const ReduceProblem& problem, const EmitTarget& target) {
  if (!supports(target, problem.dtype)) return nullptr;
  auto kernel = std::make_unique<EmittedKernel>(EmittedKernel{.name = "reduce"});
  const auto reserve = [&](Index count) {
    const Operand operand{Operand::workspace, kernel->workspace_bytes};
    kernel->workspace_bytes += 8 * count;
    return operand;
  };
  // A pass is given its input or its output in place of the partial results that it does not use.
  Operand partials{ReduceProblem::input};
  Operand places{ReduceProblem::input};
  for (Index length = problem.length;;) {
    const Lines lines(target, problem.outer, length, problem.inner);
    const Index chunks = count_chunks(target, lines);
    const Operand next_partials =
        chunks > 1 ? reserve(lines.count * chunks) : Operand{ReduceProblem::output};
    const Operand next_places =
        chunks > 1 ? reserve(lines.count * chunks) : Operand{ReduceProblem::output};
    KernelCall call(target, "reduce", lines.count * std::max<Index>(problem.length, 1));
    define_operation(call, problem);
    lines.add_to(call);
    kernel->steps.push_back(
        call.input("x", "T", {ReduceProblem::input})
            .input("partials", "A", partials)
            .input("places", "idx", places)
            .output("next_partials", "A", next_partials)
            .output("next_places", "idx", next_places)
            .output("y", traits_of(problem.op).gives_index ? "i64" : "T", {ReduceProblem::output})
            .index("chunks", chunks)
            .index("chunk_length", divide_up(length, chunks))
            .index("terms", problem.length)
            .integer("first_pass", kernel->steps.empty() ? 1 : 0)
            .integer("last_index", problem.last_index ? 1 : 0)
            .finish(reduce_body, lines.groups * chunks));
    if (chunks == 1) return kernel;
    length = chunks;
    partials = next_partials;
    places = next_places;
  }
}

}  // namespace headrace::kernels::gpu
