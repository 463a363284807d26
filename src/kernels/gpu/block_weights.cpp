// Block-quantised weights, read as a file has them: their product with a few rows, whose time is
// that of reading the codes once, and their widening for the GEMM of more rows.

#include <algorithm>
#include <array>

#include "kernels/gpu/epilogue.hpp"
#include "kernels/gpu/gemm.hpp"
#include "kernels/gpu/scalar_code.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::string_view widen_blocks_body = R"(
  EACH(position);
  typedef struct ALIGNED(16) { float lane[4]; } Run;
  const idx block = position >> (block_bits - 2);
  const float scale = WIDEN(scales[block]);
  const int zero = has_zeros ? zeros[block] : 1 << (BITS - 1);
  Run run;
  UNROLL for (int i = 0; i < 4; ++i) {
    const int byte = codes[position * (BITS / 2) + i * BITS / 8];
    run.lane[i] = (float)((byte >> i * BITS % 8 & ((1 << BITS) - 1)) - zero) * scale;
  }
  ((GLOBAL Run*)y)[position] = run;
)";

// A run is up to 16 bytes of one block. `ALONG` neighbouring threads take the runs of one slice of
// k, each in `STRANDS` columns; with a gate, half of those are of the second matrix. A slice of the
// rows lies in shared memory, with a gap after each run's terms, so that threads use different
// banks. While the group multiplies one slice, the next is on its way from memory.
constexpr std::string_view block_slice_code = R"(
#define TERMS (WORDS * 32 / BITS)
#define SLICE (ALONG * TERMS)
#define ROW_ROOM (ALONG * (TERMS + 4))
#define OWN_COLUMNS (STRANDS / MATRICES)
#define COLUMNS (GROUP_SIZE / ALONG * OWN_COLUMNS)
#define SUMS (STRANDS + NORMALIZES)
#define TURNS ((SLICE / A_RUN + GROUP_SIZE - 1) / GROUP_SIZE)
#define TERM_OF_TURN ((turn * GROUP_SIZE + own) * A_RUN)
#define EACH_TURN UNROLL for (int turn = 0; turn < TURNS; ++turn) if (TERM_OF_TURN < SLICE)
#define EACH_ROW UNROLL for (int i = 0; i < ROWS; ++i)
#define EACH_STRAND UNROLL for (int j = 0; j < STRANDS; ++j)
#if MATRICES == 2
#define OF_STRAND(operand) (j < OWN_COLUMNS ? operand : gated_##operand)
#else
#define OF_STRAND(operand) operand
#endif
typedef struct ALIGNED(4 * WORDS) { u32 word[WORDS]; } Codes;
typedef struct ALIGNED(4 * A_RUN) { float lane[A_RUN]; } ARun;
typedef struct ALIGNED(16) { float lane[4]; } Four;

// Places are clamped instead of guarded where they can be, so that all loads are in flight together.
#define FETCH(first) {                                                                         \
    const idx run = LESSER((first) + along, runs - 1);                                         \
    EACH_STRAND {                                                                              \
      const idx column = LESSER(own_column + j % OWN_COLUMNS, n - 1);                          \
      const idx block = column * blocks + (run >> run_bits);                                   \
      next_codes[j] = ((GLOBAL const Codes*)OF_STRAND(codes))[(column * blocks << run_bits) + run]; \
      next_scales[j] = OF_STRAND(scales)[block];                                               \
      next_zeros[j] = ZERO_POINT;                                                              \
    }                                                                                          \
    EACH_TURN {                                                                                \
      const idx depth = LESSER((first) * TERMS + TERM_OF_TURN, k - A_RUN);                     \
      if (NORMALIZES) next_gains[turn] = *(GLOBAL const ARun*)((has_gains ? gains : a) + depth); \
      EACH_ROW next_terms[i][turn] =                                                           \
          *(GLOBAL const ARun*)(a + LESSER(first_row + i, m - 1) * row_stride + depth);        \
    }                                                                                          \
  }

#define KEEP(first) EACH_TURN EACH_ROW {                                                       \
    ARun run;                                                                                  \
    UNROLL for (int lane = 0; lane < A_RUN; ++lane) {                                          \
      const float term = (first) * TERMS + TERM_OF_TURN < k ? next_terms[i][turn].lane[lane] : 0.0f; \
      if (NORMALIZES) sums[i][SUMS - 1] += term * term;                                        \
      run.lane[lane] = NORMALIZES && has_gains ? term * next_gains[turn].lane[lane] : term;    \
    }                                                                                          \
    *(IN_SHARED ARun*)(room + i * ROW_ROOM + TERM_OF_TURN + TERM_OF_TURN / TERMS * 4) = run;   \
  }
)";

// A code becomes a float with no conversion and hardly a shift: it is masked where it lies in the
// low half of a word, under the exponent that makes its lowest bit worth 1. `whole` is the
// exponent for bit 0. It is an argument, since one instruction can mask and merge only if the
// exponent is in a register.
//
// With a norm, the last of a row's sums is that of its squares, and scales the others at the end.
constexpr std::string_view block_rows_body = R"(
#define EXPONENT(shift) ((u32)whole - ((u32)(shift) << 23))
#define SPAN LESSER(WARP, ALONG)
#define PARTS (GROUP_SIZE / SPAN)
#define PART_ROOM (PARTS * SUMS)
#define PART(i, j, part) room[((i) * SUMS + (j)) * PARTS + (part)]
  SHARED float ALIGNED(16) room[ROWS * (ROW_ROOM > PART_ROOM ? ROW_ROOM : PART_ROOM)];
  // The mask tells the compiler the range, which spares it guards and signed divisions.
  const int own = THREAD & (GROUP_SIZE - 1);
  const idx column_tile = DIVIDE(GROUP, row_tiles), first_row = (GROUP - column_tile * row_tiles) * ROWS;
  const int along = own % ALONG;
  const idx own_column = column_tile * COLUMNS + own / ALONG * OWN_COLUMNS;
  Codes next_codes[STRANDS];
  W next_scales[STRANDS];
  int next_zeros[STRANDS];
  ARun next_terms[ROWS][TURNS], next_gains[TURNS];
  float sums[ROWS][SUMS];
  EACH_ROW UNROLL for (int j = 0; j < SUMS; ++j) sums[i][j] = 0;
  FETCH(0)
  const idx row = first_row + own / COLUMNS, column = column_tile * COLUMNS + own % COLUMNS;
  const bool stores = own < ROWS * COLUMNS && row < m && column < n;
  const float offset = stores && has_bias ? bias[column] : 0.0f;
  const float addend = stores && has_residual ? residual[row * n + column] : 0.0f;

  for (idx first = 0; first < runs; first += ALONG) {
    KEEP(first)
    Codes now[STRANDS];
    float factors[STRANDS], middles[STRANDS], parts[ROWS][STRANDS];
    EACH_STRAND {
      now[j] = next_codes[j];
      factors[j] = WIDEN(next_scales[j]);
      middles[j] = (float)next_zeros[j];
      EACH_ROW parts[i][j] = 0;
    }
    if (first + ALONG < runs) FETCH(first + ALONG)
    BARRIER();
    if (first + along < runs) {
      UNROLL for (int term = 0; term < TERMS; term += 4) {
        Four terms[ROWS];
        EACH_ROW terms[i] = *(IN_SHARED const Four*)(room + i * ROW_ROOM + along * (TERMS + 4) + term);
        UNROLL for (int lane = 0; lane < 4; ++lane) EACH_STRAND {
          const int bit = (term + lane) * BITS, shift = bit % 16;
          const u32 code = now[j].word[bit / 32] >> (bit & 16) & ((1u << BITS) - 1) << shift;
          const float weight = FLOAT_OF(code | EXPONENT(shift)) - (FLOAT_OF(EXPONENT(shift)) + middles[j]);
          EACH_ROW parts[i][j] += terms[i].lane[lane] * weight;
        }
      }
      EACH_ROW EACH_STRAND sums[i][j] += parts[i][j] * factors[j];
    }
    BARRIER();
  }

  EACH_ROW UNROLL for (int j = 0; j < SUMS; ++j) {
    UNROLL for (int mask = 1; mask < SPAN; mask *= 2) sums[i][j] += SHUFFLE(sums[i][j], mask);
    if (own % SPAN == 0) PART(i, j, own / SPAN) = sums[i][j];
  }
  BARRIER();
  if (stores) {
    const int i = own / COLUMNS, j = own % OWN_COLUMNS;
    const int first = own % COLUMNS / OWN_COLUMNS * (ALONG / SPAN);
    float sum = 0, gated = 0, squares = 0;
    for (int part = first; part < first + ALONG / SPAN; ++part) {
      sum += PART(i, j, part);
      gated += PART(i, j + STRANDS - OWN_COLUMNS, part);
    }
    for (int part = 0; part < NORMALIZES * PARTS; ++part) squares += PART(i, SUMS - 1, part);
    const float factor = NORMALIZES ? rsqrt(squares * reciprocal_k + epsilon) : 1.0f;
    const float result = activate(sum * factor + offset + addend, low, high);
    y[row * n + column] = MATRICES == 2 ? result * (gated * factor) : result;
  }
)";

/// How the threads of a group share out the weights.
struct BlockShape {
  Index along = 0, strands = 0;
};

constexpr Index most_block_tile_rows = 4;
// With 4 rows, a longer slice would not fit into shared memory.
constexpr Index most_along_for_rows = 32;
constexpr BlockShape portable_block_shape{32, 4};
// From the fewest columns in a group to the most.
constexpr std::array block_shapes = {BlockShape{64, 2}, BlockShape{32, 2}, BlockShape{128, 4},
                                     BlockShape{64, 4}, BlockShape{32, 4}, BlockShape{16, 4},
                                     BlockShape{16, 2}, BlockShape{8, 2},  BlockShape{8, 4}};

Index padded_terms(Index k, const WeightFormat& format) {
  return round_up(k, Index{format.blocks.length});
}

KernelCall blocks_call(const EmitTarget& target, std::string name, const WeightFormat& format,
                       Index reach) {
  KernelCall call(target, std::move(name), reach);
  declare_factors(call, DType::f32, format.storage);
  call.define("BITS", format.blocks.bits);
  return call;
}

class BlockRows {
 public:
  BlockRows(const BlockRowsProblem& problem, const EmitTarget& target)
      : problem_(problem),
        target_(target),
        terms_(std::min({problem.format.blocks.length, 32, 128 / problem.format.blocks.bits})) {}

  Index tile_rows() const { return problem_.m == 1 ? 1 : most_block_tile_rows; }
  Index runs() const { return divide_up(problem_.k, terms_); }
  Index columns(BlockShape shape) const {
    return group_size / shape.along * shape.strands / matrices();
  }
  Index groups(BlockShape shape) const {
    return divide_up(problem_.m, tile_rows()) * divide_up(problem_.n, columns(shape));
  }
  bool has_aligned_rows() const {
    return problem_.k % 4 == 0 && (problem_.m == 1 || problem_.row_stride % 4 == 0);
  }

  bool suits(BlockShape shape) const {
    if (shape.along > 32 && shape.along >= 2 * runs()) return false;
    return tile_rows() == 1 || (shape.along <= most_along_for_rows && shape.strands <= 4 &&
                                tile_rows() * columns(shape) <= group_size);
  }

  // Only for an order to try them in, and for a choice without tuning. It counts the instructions
  // of the busiest multiprocessor, or else the waits for one slice after another.
  Index guess_cost(BlockShape shape) const {
    constexpr Index for_group = 150, for_slice = 60, wait_for_slice = 600, resident = 3;
    const Index slices = divide_up(runs(), shape.along);
    const Index slice = for_slice + shape.strands * terms_ * (2 + tile_rows());
    const Index turns = divide_up(groups(shape), target_.compute_units);
    return std::max(turns * (for_group + slices * slice),
                    divide_up(turns, resident) * slices * (slice + wait_for_slice));
  }

  Step step(BlockShape shape, bool aligned) const {
    const WeightFormat& format = problem_.format;
    const Index depth = padded_terms(problem_.k, format), m = problem_.m, n = problem_.n;
    KernelCall call =
        blocks_call(target_, "block_rows", format,
                    std::max({n * depth, m * n, m * std::abs(problem_.row_stride) + depth}));
    add_epilogue(call, DType::f32, problem_.epilogue);
    add_matrix(call, "", BlockRowsProblem::weights);
    if (problem_.gated) add_matrix(call, "gated_", BlockRowsProblem::gated_weights);
    return call.prefetches()
        .define("WORDS", terms_ * format.blocks.bits / 32)
        .define("ROWS", tile_rows())
        .define("ALONG", shape.along)
        .define("STRANDS", shape.strands)
        .define("MATRICES", matrices())
        .define("A_RUN", aligned ? 4 : 1)
        .define("ZERO_POINT",
                format.blocks.zero_points ? "OF_STRAND(zeros)[block]" : "(1 << (BITS - 1))")
        .declare(block_slice_code)
        .input("a", "float", {GemmSlots::input})
        .optional_input("gains", "float", {BlockRowsProblem::norm_scale})
        .index("row_stride", problem_.row_stride)
        .index("m", m)
        .index("n", n)
        .index("k", problem_.k)
        .index("runs", runs())
        .index("blocks", depth / format.blocks.length)
        .integer("run_bits", bits_to_count(format.blocks.length / terms_))
        .divisor("row_tiles", divide_up(m, tile_rows()))
        .integer("whole", std::bit_cast<int>(0x1p23F))
        .define("NORMALIZES", problem_.epsilon ? 1 : 0)
        .number("reciprocal_k", 1 / static_cast<double>(problem_.k))
        .number("epsilon", problem_.epsilon.value_or(0))
        .finish(block_rows_body, groups(shape));
  }

 private:
  Index matrices() const { return problem_.gated ? 2 : 1; }

  void add_matrix(KernelCall& call, const std::string& prefix,
                  const BlockRowsProblem::Matrix& slots) const {
    call.input(prefix + "codes", "u32", {slots.codes})
        .input(prefix + "scales", "W", {slots.scales});
    if (problem_.format.blocks.zero_points) call.input(prefix + "zeros", "u8", {slots.zero_points});
  }

  BlockRowsProblem problem_;
  EmitTarget target_;
  Index terms_;  // Of a run.
};

TuningSpace block_rows_tuning(const BlockRowsProblem& problem, const EmitTarget& target) {
  const WeightFormat& format = problem.format;
  BlockRowsProblem usual = problem;
  usual.m = power_of_two(problem.m);
  TuningSpace tuning{
      .key = fmt::format("block rows {}x{}x{} {} bits in {} {} zero points {} norm {} gate {} {}",
                         usual.m, problem.k, problem.n, format.blocks.bits, format.blocks.length,
                         to_string(format.storage), format.blocks.zero_points,
                         problem.epsilon.has_value(), problem.gated, describe(problem.epilogue)),
      // The scales stand for the weights, which a trial keeps small.
      .slots = {GemmSlots::output, BlockRowsProblem::weights.scales, GemmSlots::bias,
                GemmSlots::residual},
      .weights_type = format.storage,
      .epilogue = problem.epilogue,
      .columns = problem.n,
      .terms = problem.k << 2 * format.blocks.bits};
  const BlockRows rows(problem, target), typical(usual, target);
  std::array shapes = block_shapes;
  std::ranges::stable_sort(shapes, {}, [&](BlockShape shape) { return typical.guess_cost(shape); });
  for (const BlockShape shape : shapes) {
    if (!rows.suits(shape)) continue;
    tuning.candidates.push_back(
        {fmt::format("block rows {}x{}x{}", rows.tile_rows(), rows.columns(shape), shape.along),
         [rows, shape] { return Method{{rows.step(shape, true)}}; }});
  }
  return tuning;
}

}  // namespace

KernelPointer make_kernel(const WidenBlocksProblem& problem, const EmitTarget& target) {
  using Slots = WidenBlocksProblem;
  const Index count = problem.n * padded_terms(problem.k, problem.format);
  return single_step("widen blocks",
                     blocks_call(target, "widen_blocks", problem.format, count)
                         .input("codes", "u8", {Slots::codes})
                         .input("scales", "W", {Slots::scales})
                         .optional_input("zeros", "u8", {Slots::zero_points})
                         .output("y", "float", {Slots::widened})
                         .integer("block_bits", bits_to_count(problem.format.blocks.length))
                         .finish_each(widen_blocks_body, count / 4));
}

KernelPointer make_kernel(const BlockRowsProblem& problem, const EmitTarget& target) {
  const BlockRows rows(problem, target);
  auto kernel = std::make_unique<EmittedKernel>(
      EmittedKernel{.name = "block rows", .steps = {rows.step(portable_block_shape, false)}});
  if (rows.has_aligned_rows() && !target.processor)
    kernel->tuning = block_rows_tuning(problem, target);
  return kernel;
}

}  // namespace headrace::kernels::gpu
