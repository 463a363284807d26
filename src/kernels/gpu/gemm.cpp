#include "kernels/gpu/gemm.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/gpu/epilogue.hpp"

namespace headrace::kernels::gpu {
namespace {

struct Tile {
  Index rows, columns, depth;
};

// From the one that reuses most to the one that spreads a small product widest.
constexpr std::array tiles = {Tile{128, 128, 8}, Tile{64, 64, 16}, Tile{16, 32, 32}};

// The threads form a 16 x 16 square, and each keeps its part of the tile in registers. That part is
// made of runs of up to 4 neighbours, which shared memory gives in one access. While the group
// multiplies one slice of the factors, the next is on its way from memory.
constexpr std::string_view gemm_body = R"(
#define MY_ROWS (ROWS / 16)
#define MY_COLUMNS (COLUMNS / 16)
#define A_LOADS (ROWS * DEPTH / GROUP_SIZE)
#define B_LOADS (COLUMNS * DEPTH / GROUP_SIZE)
#define RUN(mine) LESSER(mine, 4)
#define DEALT(i, thread, mine) ((i) / RUN(mine) * 16 * RUN(mine) + (thread) * RUN(mine) + (i) % RUN(mine))
#define ACROSS(turn, along_k, width) \
  (along_k ? THREAD / DEPTH + (turn) * (GROUP_SIZE / DEPTH) : THREAD % (width))
#define DOWN(turn, along_k, width) \
  (along_k ? THREAD % DEPTH : THREAD / (width) + (turn) * (GROUP_SIZE / (width)))
#define FETCH(first)                                                                      \
  UNROLL for (int turn = 0; turn < A_LOADS; ++turn) {                                     \
    const idx depth = (first) + DOWN(turn, A_ALONG_K, ROWS);                              \
    next_a[turn] = depth < k ? A_AT(rows[turn], depth) : (T)0;                            \
  }                                                                                       \
  UNROLL for (int turn = 0; turn < B_LOADS; ++turn) {                                     \
    const idx depth = (first) + DOWN(turn, B_ALONG_K, COLUMNS);                           \
    const idx column = first_column + ACROSS(turn, B_ALONG_K, COLUMNS);                   \
    next_b[turn] = depth < k && column < n ? B_AT(depth, column) : (T)0;                  \
  }
  SHARED T ALIGNED(16) a_tile[DEPTH][ROWS + 4];
  SHARED T ALIGNED(16) b_tile[DEPTH][COLUMNS + 4];
  const int across = THREAD % 16, down = THREAD / 16;
  const idx first_column = GROUP % column_tiles * COLUMNS;
  const idx first_row = GROUP / column_tiles % row_tiles * ROWS;
  const idx matrix = GROUP / column_tiles / row_tiles;
  FIND_MATRICES(matrix);
  Row rows[A_LOADS];
  UNROLL for (int turn = 0; turn < A_LOADS; ++turn) {
    const idx row = LESSER(first_row + ACROSS(turn, A_ALONG_K, ROWS), m - 1);
    FIND_ROW(rows[turn], row);
  }

  T sums[MY_ROWS][MY_COLUMNS], next_a[A_LOADS], next_b[B_LOADS];
  UNROLL for (int i = 0; i < MY_ROWS; ++i) {
    UNROLL for (int j = 0; j < MY_COLUMNS; ++j) sums[i][j] = 0;
  }
  FETCH(0)
  for (idx first = 0; first < k; first += DEPTH) {
    UNROLL for (int turn = 0; turn < A_LOADS; ++turn) {
      a_tile[DOWN(turn, A_ALONG_K, ROWS)][ACROSS(turn, A_ALONG_K, ROWS)] = next_a[turn];
    }
    UNROLL for (int turn = 0; turn < B_LOADS; ++turn) {
      b_tile[DOWN(turn, B_ALONG_K, COLUMNS)][ACROSS(turn, B_ALONG_K, COLUMNS)] = next_b[turn];
    }
    BARRIER();
    FETCH(first + DEPTH)
    UNROLL for (int depth = 0; depth < DEPTH; ++depth) {
      T left[MY_ROWS], right[MY_COLUMNS];
      UNROLL for (int i = 0; i < MY_ROWS; ++i) left[i] = a_tile[depth][DEALT(i, down, MY_ROWS)];
      UNROLL for (int j = 0; j < MY_COLUMNS; ++j) right[j] = b_tile[depth][DEALT(j, across, MY_COLUMNS)];
      UNROLL for (int i = 0; i < MY_ROWS; ++i) {
        UNROLL for (int j = 0; j < MY_COLUMNS; ++j) sums[i][j] += left[i] * right[j];
      }
    }
    BARRIER();
  }

  UNROLL for (int i = 0; i < MY_ROWS; ++i) {
    const idx row = first_row + DEALT(i, down, MY_ROWS);
    UNROLL for (int j = 0; j < MY_COLUMNS; ++j) {
      const idx column = first_column + DEALT(j, across, MY_COLUMNS);
      if (row < m && column < n) STORE(sums[i][j], row, column);
    }
  }
)";

// The library's operands are aligned for runs of 16 bytes.
constexpr std::string_view epilogue_body = R"(
  typedef RUN_OF(float) Run;
  EACH(run);
  Run sums = ((GLOBAL Run*)y)[run], offsets = {{0}}, addends = {{0}};
  if (has_bias) offsets = ((GLOBAL const Run*)bias)[(uidx)run % (uidx)row_runs];
  if (has_residual) addends = ((GLOBAL const Run*)residual)[run];
  UNROLL for (int i = 0; i < LANES; ++i) {
    sums.lane[i] = activate(sums.lane[i] + offsets.lane[i] + addends.lane[i], low, high);
  }
  ((GLOBAL Run*)y)[run] = sums;
)";

Index count_groups(const Tile& tile, const ProductSizes& sizes) {
  return sizes.batch * divide_up(sizes.m, tile.rows) * divide_up(sizes.n, tile.columns);
}

const Tile& choose_tile(const Target& target, const ProductSizes& sizes) {
  const auto suits = [&](const Tile& tile) {
    return 2 * sizes.m > tile.rows && 2 * sizes.n > tile.columns &&
           count_groups(tile, sizes) >= target.compute_units;
  };
  return *std::find_if(tiles.begin(), tiles.end() - 1, suits);
}

}  // namespace

Kernel tiled_product(const Target& target, std::string_view name, const Call& call,
                     const ProductSizes& sizes) {
  Kernel kernel{.name = name};
  const Tile& chosen = choose_tile(target, sizes);
  for (const Tile& tile : tiles) {
    // The tile that a few columns leave mostly empty is never chosen, however many rows come.
    if (&tile != &tiles.back() && 2 * sizes.n <= tile.columns) continue;
    Step step = Call(call)
                    .define("ROWS", tile.rows)
                    .define("COLUMNS", tile.columns)
                    .define("DEPTH", tile.depth)
                    .index("m", sizes.m)
                    .index("n", sizes.n)
                    .index("k", sizes.k)
                    .index("row_tiles", divide_up(sizes.m, tile.rows))
                    .index("column_tiles", divide_up(sizes.n, tile.columns))
                    .finish(gemm_body, count_groups(chosen, sizes));
    if (&tile == &chosen) {
      kernel.steps.push_back(std::move(step));
      continue;
    }
    kernel.siblings.push_back(step.source);
    const Index groups = count_groups(tile, sizes);
    if (&tile > &chosen && groups <= std::numeric_limits<std::int32_t>::max()) {
      step.groups = static_cast<std::uint32_t>(groups);
      kernel.lighter.push_back(std::move(step));
    }
  }
  return kernel;
}

// Under these sizes, one launch with its epilogue beats the library's two. The first test leaves
// out the rows, so that a layer takes the same path at every length of its input.
bool suits_library(const Target& target, DType dtype, const ProductSizes& sizes) {
  const bool large = sizes.n * sizes.k >= Index{1} << 14 ||
                     1.0 * sizes.batch * sizes.m * sizes.n * sizes.k >= 0x1p27;
  const Index longest = std::max({sizes.batch, sizes.m, sizes.n, sizes.k});
  return target.product_workspace != 0 && dtype == DType::f32 && large && longest < Index{1} << 31;
}

// The library's own activations are not ours: its GELU is approximate, and its ReLU drops NaN.
void add_library_path(Kernel& kernel, LibraryPath path, const Target& target,
                      const Epilogue& epilogue) {
  driver::ProductShape& shape = path.shape;
  shape.precision = target.precision;
  if (epilogue.activation == Epilogue::Activation::none) {
    shape.bias = epilogue.bias;
    shape.addend = epilogue.residual;
  } else {
    const Index count = shape.batch * shape.m * shape.n;
    Call call(target, "epilogue", count);
    add_epilogue(call, DType::f32, epilogue);
    const Index lanes = shape.n % 4 == 0 ? 4 : 1;
    path.after = call.define("LANES", lanes)
                     .index("row_runs", shape.n / lanes)
                     .finish_each(epilogue_body, count / lanes);
  }
  path.bias = {2};
  path.addend = {3};
  path.result = {4};
  path.workspace = {Operand::workspace, static_cast<std::size_t>(round_up(
                                            static_cast<Index>(kernel.workspace_bytes), 256))};
  kernel.workspace_bytes = path.workspace.offset + target.product_workspace;
  kernel.library = std::move(path);
}

}  // namespace headrace::kernels::gpu
