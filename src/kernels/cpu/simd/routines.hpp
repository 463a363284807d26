#pragma once

// The inner loops, which alone are compiled for each instruction set. A kernel fetches the tables
// that it needs when it is made. No routine touches memory outside the counts that it is given.

#include <array>
#include <cstdint>

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// The f32 lanes of the widest target.
constexpr Index max_lanes = 16;

/// Where sums go, and what happens to them on the way: `activation(sum + bias + addend)`.
struct Destination {
  float* data = nullptr;
  Index stride = 0;               ///< Between rows, of `data` and of `addend`.
  const float* bias = nullptr;    ///< Optional, one for each column.
  const float* addend = nullptr;  ///< Optional, and may be `data` itself.
  Epilogue::Activation activation = Epilogue::Activation::none;
  float low = 0, high = 0, slope = 0;

  Destination at(Index row, Index column) const {
    Destination moved = *this;
    moved.data += row * stride + column;
    if (bias) moved.bias += column;
    if (addend) moved.addend += row * stride + column;
    return moved;
  }
};

/// Six rows of four vectors fill 32 registers, and six of two fill 16, leaving just enough for one
/// row of B and an element of A. Six row pointers also fit the general registers of x86-64.
constexpr int strip_rows = 6;
constexpr int max_panel_vectors = 4;

/// Strips of A, all of one height, times a panel of B. A strip's sums fit in registers. Each row of
/// A comes in `segments` runs of `depth` elements, which is how a convolution reads its image in
/// place.
struct MicroGemm {
  const float* const* a = nullptr;  ///< [segment, row]
  Index segments = 1, segment_stride = 0, depth = 0;
  Index strips = 1;
  const float* b = nullptr;  ///< Its rows are readable up to a whole number of vectors.
  Index b_stride = 0;
  Index columns = 0;
  Destination destination;
  /// Memory that a later GEMM will need. It advances by `upcoming_step` bytes for each row of B
  /// in each strip.
  const char* upcoming = nullptr;
  Index upcoming_step = 0;
  /// Wide panels fetch a second stream, this far from the first.
  Index upcoming_gap = 0;
};

struct GemmRoutines {
  using Multiply = void (*)(const MicroGemm&);

  Index lanes = 1, panel_vectors = 1;
  /// By rows - 1, then vectors - 1.
  std::array<std::array<Multiply, max_panel_vectors>, strip_rows> multiply{};
  /// `results[i]` = `vector` . row i of `matrix`.
  void (*dot_rows)(const float* vector, const float* matrix, Index stride, Index rows, Index depth,
                   float* results) = nullptr;
  /// Sends a block of sums to its destination, which may be where they already are.
  void (*finish)(const float* sums, Index stride, Index rows, Index columns,
                 const Destination& destination) = nullptr;
};
const GemmRoutines& gemm_routines();

/// A strip of A times a whole panel of an 8-bit B, plus `row_sums[row] * shifts[column]`.
struct ByteStrip {
  const std::int16_t* a = nullptr;
  Index a_stride = 0, depth = 0;
  const std::int8_t* b = nullptr;  ///< [pair of rows, column, 2]
  const std::int32_t *row_sums = nullptr, *shifts = nullptr;
  std::int32_t* output = nullptr;
  Index output_stride = 0;
};

struct ByteGemmRoutines {
  Index width = 1;  ///< Of a panel.
  /// By rows - 1.
  std::array<void (*)(const ByteStrip&), strip_rows> multiply{};
  std::int32_t (*sum)(const std::int16_t* values, Index count) = nullptr;
};
const ByteGemmRoutines& byte_gemm_routines();

/// An operand of an elementwise loop. With `step` 0 it is one value, repeated `max_lanes` times.
struct LoopInput {
  const void* data = nullptr;
  Index step = 1;
};
using ElementLoop = void (*)(const LoopInput* inputs, void* output, Index count);

struct ElementRoutines {
  /// The loop whose numeric operands are f32, or null if `op` has no vector form.
  ElementLoop (*find_loop)(ScalarOp op) = nullptr;
  /// The loop of a cast between f32 and a narrow integer or a 16-bit float, or null for any other.
  ElementLoop (*find_cast)(DType from, DType to) = nullptr;
  /// `to[row * to_stride + column] = from[column * from_stride + row]`, for any 4-byte type.
  void (*transpose)(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                    Index columns) = nullptr;
};
const ElementRoutines& element_routines();

/// One f32 operation on what the links before it have made, and perhaps on one more operand.
struct ChainLink {
  ScalarOp op{};
  bool reversed = false;  ///< Whether `other` is the first operand.
  LoopInput other;
};

struct ChainRoutines {
  using Run = void (*)(LoopInput start, const ChainLink* links, Index link_count, void* output,
                       Index count);

  bool (*has_link)(ScalarOp op) = nullptr;
  /// Gives the very results of one elementwise loop for each link.
  Run run = nullptr;
};
const ChainRoutines& chain_routines();

/// The state of a softmax whose row arrives in pieces.
struct RunningSoftmax {
  float max, sum;
  float factor;  ///< What brings the earlier pieces to the latest `max`.
};

/// The next piece of several rows. Each row has room for a whole number of vectors.
struct ScoreBlock {
  float* scores = nullptr;
  Index stride = 0, rows = 0, length = 0;
  float scale = 1;
  const float* mask = nullptr;  ///< Optional.
  Index mask_stride = 0;
};

/// Some rows of neighbouring lines of a softmax.
struct SoftmaxColumns {
  const float* input = nullptr;
  float* output = nullptr;
  Index stride = 0, rows = 0, columns = 0;
  bool log = false;
};

/// Sums over a row that is to be normalised. Its mean is kept as a rough value and a correction.
/// One float would not do when the mean is large beside the spread, but differences from the rough
/// value are then exact.
struct Moments {
  float rough_mean = 0;
  double differences = 0, squares = 0;
};

struct RowRoutines {
  /// `op` is `sum`, `min` or `max`.
  double (*reduce_row)(ReduceOp op, const float* row, Index length) = nullptr;
  void (*reduce_columns)(ReduceOp op, const float* input, Index stride, Index rows, Index columns,
                         float* results) = nullptr;
  void (*softmax_row)(const float* input, Index length, bool log, float* output) = nullptr;
  void (*softmax_columns)(const SoftmaxColumns& lines) = nullptr;
  /// The second pass of that, given each column's maximum. It stores the terms, or with `log` their
  /// exponents, and gives each column's sum of all terms and of those under 1.
  void (*softmax_terms)(const SoftmaxColumns& lines, const float* max, float* sums,
                        float* small_sums) = nullptr;
  /// The third: `output * factor - offset`, with one of each for a column.
  void (*finish_softmax)(const SoftmaxColumns& lines, const float* factors,
                         const float* offsets) = nullptr;
  void (*normalize_row)(const LayerNormProblem& problem, const float* input, const float* scale,
                        const float* bias, float* output) = nullptr;
  /// The second and third passes of that, over `count` elements of the row.
  void (*add_moments)(const LayerNormProblem& problem, const float* input, Index count,
                      Moments& moments) = nullptr;
  void (*finish_norm)(const LayerNormProblem& problem, const Moments& moments, const float* input,
                      Index count, const float* scale, const float* bias, float* output) = nullptr;
  /// Replaces each score by exp(scale * score + mask - max), with the max of its row so far.
  void (*continue_softmax)(const ScoreBlock& block, RunningSoftmax* states) = nullptr;
  void (*scale_row)(const float* input, Index length, float factor, float* output) = nullptr;
};
const RowRoutines& row_routines();

/// Output pixels that a depthwise routine computes together, sharing the loads of their inputs.
constexpr int depthwise_pixels = 4;

/// Neighbouring pixels of one output row, over all channels.
struct DepthwiseBlock {
  /// [filter row, input column], for the columns under `depthwise_pixels` outputs.
  const float* const* inputs = nullptr;
  Index filter_rows = 0;
  const float* filters = nullptr;  ///< [tap, input channel of the group, channel]
  Index channels = 0, group_size = 1;
  /// The outputs to make. After each `depthwise_pixels` of them, all inputs move on by
  /// `input_step`.
  Index pixels = 0, input_step = 0;
  Destination destination;
};

struct ImageRoutines {
  using Depthwise = void (*)(const DepthwiseBlock&);

  /// The routine for undilated filter rows, or null. There is always one for width 1, stride 1.
  /// It applies no activation but `clip`. With `grouped`, a group is 2, 4... up to a vector of
  /// channels.
  Depthwise (*find_depthwise)(Index width, Index stride, bool grouped) = nullptr;
  /// The maximum, or the sum over `divisor`, of `count` pixels.
  void (*pool_pixel)(const float* const* pixels, Index count, Index channels, bool max,
                     float divisor, float* output) = nullptr;
};
const ImageRoutines& image_routines();

/// The transforms of Winograd's algorithm for 3x3 filters, which makes a square patch of `size`
/// outputs a side from (size + 2)^2 products, one at each position. Each runs over `channels`.
struct WinogradRoutines {
  /// From [tap, channel]. Here `channels` is a whole number of vectors.
  void (*filter)(const float* taps, Index channels, float* to, Index position_stride) = nullptr;
  /// The inverse of `filter`, but for rounding.
  void (*restore_filter)(const float* from, Index position_stride, Index channels, float* taps,
                         Index tap_stride) = nullptr;
  /// The sum of the squares in each input pixel of a patch.
  void (*energies)(const float* const* pixels, Index channels, float* sums) = nullptr;
  /// From a pointer to each input pixel of a patch.
  void (*input)(const float* const* pixels, Index channels, float* to,
                Index position_stride) = nullptr;
  /// To the first `rows` and `columns` of a patch in an image that is `width` pixels wide. It
  /// applies no activation but `clip`.
  void (*output)(const float* from, Index position_stride, Index channels, Index rows,
                 Index columns, Index width, const Destination& destination) = nullptr;
};
/// For patches of size 2, then 4.
using WinogradSizes = std::array<WinogradRoutines, 2>;
const WinogradSizes& winograd_routines();

}  // namespace headrace::kernels::cpu
