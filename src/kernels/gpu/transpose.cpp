// The input is contiguous along the rows of a matrix, and the output along its columns. A group
// reads a tile by rows and writes it by columns, so that both accesses are coalesced.

#include "kernels/gpu/transpose.hpp"

#include <algorithm>

#include "kernels/gpu/lines.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr Index transpose_items = 8;  // For each thread.
constexpr Index transpose_tile = transpose_items * group_size;
constexpr int bank_bits = 5;
// Matrices that fill less than one part in this many of their tiles are small enough for the cache
// to join the accesses of a plain copy.
constexpr Index emptiest_tile = 4;

// A tile is 2^row_bits by 2^column_bits. It has `gap` spare slots after each 2^gap_bits, which puts
// the slots that a warp reads together in different banks, whatever the tile's shape.
//
// `WALK` places a thread in the tile: neighbours are neighbours along the axis `inner`. Its items
// are evenly spaced along the other axis, or along `inner` if the other is shorter than ITEMS. So
// each item costs only an addition to an offset and to a slot. Offsets are unsigned, since those
// outside the matrix may wrap.
constexpr std::string_view transpose_body = R"(
  SHARED T tile[TILE + TILE / 32];
#define SLOT(row, column) \
  (((row) << column_bits) + (column) + ((((row) << column_bits) + (column)) >> gap_bits) * gap)
#define WALK(inner, outer)                                                                    \
  const bool flat = outer##_bits < ITEM_BITS;                                                 \
  const int bits = flat ? inner##_bits - ITEM_BITS : inner##_bits;                            \
  const int inner = THREAD & ((1 << bits) - 1), outer = THREAD >> bits;                       \
  const int inner##_leap = flat ? 1 << bits : 0, outer##_leap = flat ? 0 : GROUP_SIZE >> bits; \
  const int inner_room = inner##s_left - inner, outer_room = outer##s_left - outer;           \
  const int room = inner_room <= 0 || outer_room <= 0 ? 0 : flat ? inner_room : outer_room;   \
  const int leap = row_leap + column_leap;                                                    \
  const int slot = SLOT(row, column), slot_leap = SLOT(row_leap, column_leap)
  const uidx band = (uidx)GROUP / (uidx)row_tiles, matrix = band / (uidx)column_tiles;
  const idx first_row = (GROUP - (idx)band * row_tiles) << row_bits;
  const idx first_column = (idx)(band - matrix * column_tiles) << column_bits;
  const int rows_left = (int)LESSER(rows - first_row, TILE);
  const int columns_left = (int)LESSER(columns - first_column, TILE);
  LOCATE(matrix);
  {
    WALK(column, row);
    const uidx from = at_0 + (uidx)(first_row + row) * row_step + first_column + column;
    const uidx stride = (uidx)row_leap * row_step + column_leap;
    T held[ITEMS];
    UNROLL for (int item = 0; item < ITEMS; ++item) {
      held[item] = item * leap < room ? x[(idx)(from + item * stride)] : 0;
    }
    UNROLL for (int item = 0; item < ITEMS; ++item) tile[slot + item * slot_leap] = held[item];
  }
  BARRIER();
  WALK(row, column);
  const uidx to = at_1 + (uidx)(first_column + column) * column_step + first_row + row;
  const uidx stride = (uidx)column_leap * column_step + row_leap;
  UNROLL for (int item = 0; item < ITEMS; ++item) {
    const T value = tile[slot + item * slot_leap];
    if (item * leap < room) y[(idx)(to + item * stride)] = value;
  }
)";

}  // namespace

void tile_if_transposed(EmittedKernel& copy, const EmitTarget& target,
                        const ElementwiseProblem& problem, LoopNest nest) {
  const std::size_t last = nest.shape.size() - 1;
  const Extents& input = nest.strides[0];
  const auto contiguous = static_cast<std::size_t>(std::ranges::find(input, 1) - input.begin());
  if (contiguous >= last || nest.strides[1][last] != 1 || std::abs(input[last]) <= 1) return;
  for (std::size_t axis = contiguous; axis + 1 < last; ++axis) nest.swap_axes(axis, axis + 1);
  const Index rows = nest.shape[last], columns = nest.shape[last - 1];

  // 64 by 32, unless one side is shorter: then the other grows, so that 3 channels make 4 by 512.
  const int tile_bits = bits_to_count(transpose_tile);
  const int row_bits =
      std::min(bits_to_count(rows), tile_bits - std::min(bits_to_count(columns), bank_bits));
  const int column_bits = tile_bits - row_bits;
  const Index row_tiles = divide_up(rows, Index{1} << row_bits);
  const Index column_tiles = divide_up(columns, Index{1} << column_bits);
  const bool pays = emptiest_tile * rows * columns >= row_tiles * column_tiles * transpose_tile;
  const Index matrices = product(nest.shape) / (rows * columns);

  KernelCall call(target, "transpose", reach_of(nest));
  call.define("T", bits_type(size_of(problem.inputs.front().dtype)))
      .define("ITEMS", transpose_items)
      .define("ITEM_BITS", bits_to_count(transpose_items))
      .define("TILE", transpose_tile)
      .input("x", "T", {problem.input(0)})
      .output("y", "T", {problem.output()})
      .index("rows", rows)
      .index("columns", columns)
      .index("row_step", input[last])
      .index("column_step", nest.strides[1][last - 1])
      .index("row_tiles", row_tiles)
      .index("column_tiles", column_tiles)
      .integer("row_bits", row_bits)
      .integer("column_bits", column_bits)
      .integer("gap_bits", std::max(column_bits, bank_bits))
      .integer("gap", 1 << std::max(bank_bits - row_bits, 0))
      .locate(nest, last - 1);
  if (!call.fits()) return;
  Step other = call.finish(transpose_body, pays ? matrices * row_tiles * column_tiles : 0);
  if (pays) std::swap(other, copy.steps.front());
  copy.siblings.push_back(other.source);
}

}  // namespace headrace::kernels::gpu
