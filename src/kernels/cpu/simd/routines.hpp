#pragma once

// The inner loops, which alone are compiled for each instruction set. A kernel fetches the tables
// that it needs when it is made, from here or from the header of a single family. No routine
// touches memory outside the counts that it is given.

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
    if (data) moved.data += row * stride + column;
    if (bias) moved.bias += column;
    if (addend) moved.addend += row * stride + column;
    return moved;
  }
};

/// Six rows of four vectors fill 32 registers, and six of two fill 16, leaving just enough for one
/// row of B and an element of A. Six row pointers also fit the general registers of x86-64.
constexpr int strip_rows = 6;
/// A strip of at most this many rows waits for memory, and fetches two lines of each stream a step.
constexpr int short_strip_rows = 4;
constexpr int max_panel_vectors = 4;

/// Sends a block of sums to its destination, which may be where they already are.
using Finish = void (*)(const float* sums, Index stride, Index rows, Index columns,
                        const Destination& destination);

struct IntegerDestination;

/// The steps of a panel of bytes whose products fit in 16 bits whatever A holds, one bit for each.
struct SafeSteps {
  static constexpr Index count = 64;

  std::uint64_t alone = 0;   ///< Two neighbouring products fit,
  std::uint64_t joined = 0;  ///< and so do those with the next step's. No two of these adjoin.
};

/// Strips of A, all of one height, times a panel of B. A strip's sums fit in registers. Each row of
/// A comes in `segments` runs of `depth` steps, which is how a convolution reads its image in
/// place. A step is an f32, two bf16, four bytes or a block, as the weights' format has it.
struct MicroGemm {
  const void* const* a = nullptr;  ///< [segment, row]
  Index segments = 1, segment_stride = 0, depth = 0;
  Index strips = 1;
  const void* b = nullptr;  ///< Its rows are readable up to a whole number of vectors.
  Index b_stride = 0;       ///< In bytes, from step to step.
  Index columns = 0;
  Destination destination;
  /// Memory that a later GEMM will need. It advances by `upcoming_step` bytes for each row of B
  /// in each strip.
  const char* upcoming = nullptr;
  Index upcoming_step = 0;
  /// Wide panels fetch a second stream, this far from the first.
  Index upcoming_gap = 0;
  /// Where sums of bytes go instead, from this row and column on.
  const IntegerDestination* integers = nullptr;
  Index row = 0, column = 0;
  /// What `MicroKernel::find_safe` gave for the whole panel, and the step of it that `b` is.
  const SafeSteps* safe = nullptr;
  Index first_step = 0;
  /// For blocks: their format, and `GemmRoutines::finish`.
  const WeightFormat* format = nullptr;
  Finish finish = nullptr;
};

/// The inner loops for one format of weights. All else is the same for every format (gemm.hpp).
struct MicroKernel {
  using Multiply = void (*)(const MicroGemm&);

  /// By rows - 1, then vectors - 1.
  std::array<std::array<Multiply, max_panel_vectors>, strip_rows> multiply{};
  /// How long 32 bits of A take against a vector, where f32 takes 1.
  Index cost = 1;
  /// What it takes from each byte of A, if its instruction wants them signed.
  int input_offset = 0;
  /// If it is there, more than `most_rows` rows are better served by writing a panel's `depth` out
  /// as f32, `stride` to a row, and running the f32 kernel on that.
  void (*expand)(const MicroGemm& gemm, float* to, Index stride) = nullptr;
  Index most_rows = 0;
  /// If it is there, A goes through it first. It pads `count` values to whole steps.
  void (*prepare)(const float* from, Index count, const WeightFormat& format, void* to) = nullptr;
  /// If it is there, the packed weights keep its answer for each `SafeSteps::count` steps of a
  /// panel.
  SafeSteps (*find_safe)(const void* b, Index steps, Index columns) = nullptr;
};

struct GemmRoutines {
  Index lanes = 1, panel_vectors = 1;
  /// For f32, f16 and bf16 in `panels`, and then for `pairs`, which is empty on most targets.
  MicroKernel floats, f16_weights, bf16_weights, pairs;
  /// `results[i]` = `vector` . row i of `matrix`.
  void (*dot_rows)(const float* vector, const float* matrix, Index stride, Index rows, Index depth,
                   float* results) = nullptr;
  Finish finish = nullptr;
};
const GemmRoutines& gemm_routines();

/// For `quads`, and for `blocks`.
const MicroKernel& byte_kernel();
const MicroKernel& block_kernel(const WeightFormat& format);

/// In a rounded A, each block's bytes are followed by this.
struct BlockTrailer {
  float scale = 0;
  std::int32_t negated_sum = 0;  ///< Times the weights' zero point, if all blocks have the same.
};

/// Sums of products of bytes, as a micro-kernel left them. Each row has whole vectors.
struct IntegerBlock {
  std::int32_t* sums = nullptr;
  Index stride = 0, rows = 0, columns = 0;
  Index row = 0, column = 0;  ///< Its place in the destination.
};

/// Where such sums go, and how their zero points are taken out. With A less `input_zero`, and B
/// plus `shifts`, a sum is what the kernel made, plus `input_weight * column_sums[column]`, plus
/// `shifts[column] * row_sums[row]`. All that `IntegerSlots` may leave out may be null. The
/// table is left to the caller.
struct IntegerDestination {
  Requantization rule;
  Destination floats;  ///< Its stride serves every result. Its bias serves bytes too.
  void* data = nullptr;
  const std::uint8_t* residual = nullptr;
  const std::int32_t *column_sums = nullptr, *shifts = nullptr, *offsets = nullptr;
  const std::int32_t* row_sums = nullptr;  ///< Of A less its zero point, over this phase's depth.
  const float* scales = nullptr;
  std::int32_t input_weight = 0;
  float input_scale = 1;
  /// Where the phases of a deep product add up. Only the last one goes on to the result.
  std::int32_t* partial = nullptr;
  bool first_phase = true, last_phase = true;
  Finish finish_floats = nullptr;
  /// Sends a block here, and leaves its sums undefined.
  void (*finish)(const IntegerBlock& block, const IntegerDestination& destination) = nullptr;
};

struct ByteRoutines {
  decltype(IntegerDestination::finish) finish = nullptr;
  /// Adds to `sums[i]` the `count` bytes at `rows[i]`.
  void (*add_rows)(const void* const* rows, Index row_count, Index count,
                   std::int32_t* sums) = nullptr;
  void (*look_up)(const std::uint8_t* table, const std::uint8_t* from, Index count,
                  std::uint8_t* to) = nullptr;
  /// The least and the greatest of the values and 0. Both are NaN if a value is.
  std::array<float, 2> (*extremes)(const float* values, Index count) = nullptr;
  /// Over `count` pixels: the maximum, or the sum less `offset`, over `divisor`.
  void (*max_pixel)(const std::uint8_t* const* pixels, Index count, Index channels,
                    std::uint8_t* output) = nullptr;
  void (*mean_pixel)(const std::uint8_t* const* pixels, Index count, Index channels, int offset,
                     float divisor, float* output) = nullptr;
};
const ByteRoutines& byte_routines();

/// An operand of an elementwise loop. With `step` 0 it is one value, repeated `max_lanes` times.
struct LoopInput {
  const void* data = nullptr;
  Index step = 1;
};
using ElementLoop = void (*)(const LoopInput* inputs, void* output, Index count);

struct ElementRoutines {
  /// The loop whose numeric operands are f32, or null if `op` has no vector form.
  ElementLoop (*find_loop)(ScalarOp op) = nullptr;
  /// The loop of a cast, or null if it has no vector form. Between f32 and 16-bit floats it has.
  ElementLoop (*find_cast)(DType from, DType to) = nullptr;
  /// `x < bound ? x * slope : x` in f32, for those three operands.
  ElementLoop leak = nullptr;
  /// `to[row * to_stride + column] = from[column * from_stride + row]`, for any 4-byte type.
  void (*transpose)(const float* from, Index from_stride, float* to, Index to_stride, Index rows,
                    Index columns) = nullptr;
  void (*transpose_bytes)(const std::uint8_t* from, Index from_stride, std::uint8_t* to,
                          Index to_stride, Index rows, Index columns) = nullptr;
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
  /// Turns `count` pairs, maybe in place: neighbours, or else elements that lie `count` apart.
  void (*rotate_row)(const float* row, const float* cosines, const float* sines, Index count,
                     bool interleaved, float* output) = nullptr;
};
const RowRoutines& row_routines();

/// Output pixels that a depthwise routine computes together, sharing the loads of their inputs.
constexpr int depthwise_pixels = 4;

/// Neighbouring pixels of one output row, over all channels.
struct DepthwiseBlock {
  /// [filter row, input column], for the columns under `depthwise_pixels` outputs.
  const void* const* inputs = nullptr;
  Index filter_rows = 0;
  /// [tap, input channel of the group, channel]. For bytes they are i32, in whole vectors.
  const void* filters = nullptr;
  Index channels = 0, group_size = 1;
  /// The outputs to make. After each `depthwise_pixels` of them, all inputs move on by
  /// `input_step`.
  Index pixels = 0, input_step = 0;
  Destination destination;
  /// Where sums of bytes go instead: whole vectors for each pixel, and whole groups of pixels.
  std::int32_t* sums = nullptr;
  /// Or else where they go as bytes, and how they are rounded.
  std::uint8_t* bytes = nullptr;
  Requantization::Rounding rounding;
};

struct ImageRoutines {
  using Depthwise = void (*)(const DepthwiseBlock&);

  /// The routine for undilated filter rows, or null. There is always one for width 1, stride 1.
  /// It applies no activation but `clip`. With `grouped`, a group is 2, 4... up to a vector of
  /// channels.
  Depthwise (*find_depthwise)(Index width, Index stride, bool grouped) = nullptr;
  Depthwise (*find_byte_depthwise)(Index width, Index stride) = nullptr;
  /// Writes the filters of that routine, as packed plus `shifts`, and each channel's sum of them.
  void (*widen_filters)(const std::int8_t* packed, const std::int32_t* shifts, Index taps,
                        Index channels, std::int32_t* filters, std::int32_t* sums) = nullptr;
  /// The maximum, or the sum over `divisor`, of `count` pixels.
  void (*pool_pixel)(const float* const* pixels, Index count, Index channels, bool max,
                     float divisor, float* output) = nullptr;
};
const ImageRoutines& image_routines();

/// Depthwise convolution from bytes to bytes, with no shifts and no residual. One
/// instruction takes four rows of the filter.
struct QuadDepthwise {
  /// The i32 that `prepare` writes.
  static constexpr Index prepared_size(Index rows, Index width, Index channels) {
    return ((rows + 3) / 4 * width + 3) * ((channels + 63) / 64 * 64);
  }

  ImageRoutines::Depthwise run = nullptr;
  /// Writes its filters, and what it needs of the destination. False if the scales are too large.
  bool (*prepare)(const std::int8_t* packed, const IntegerDestination& destination, Index rows,
                  Index width, Index channels, std::int32_t* filters) = nullptr;
};
/// It is empty where the processor or the window does not suit it.
QuadDepthwise quad_depthwise(Index width, Index stride);

/// The transforms of Winograd's algorithm for 3x3 filters, which makes a square patch of `size`
/// outputs a side from (size + 2)^2 products, one at each position. Each runs over `channels`.
struct WinogradRoutines {
  /// From [tap, channel]. Here `channels` is a whole number of vectors.
  void (*filter)(const float* taps, Index channels, float* to, Index position_stride) = nullptr;
  /// The inverse of `filter`, but for rounding.
  void (*restore_filter)(const float* from, Index position_stride, Index channels, float* taps,
                         Index tap_stride) = nullptr;
  /// One row of the positions of `filter`, from `count` weights of each tap in 16 bits. The first
  /// row reads only the first three taps, and the last row only the last three.
  void (*filter_row)(DType stored, const std::uint16_t* taps, Index tap_stride, Index row,
                     Index count, float* to, Index position_stride) = nullptr;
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
