#pragma once

// What each kernel family computes, with no word of how or on which device. Each problem names its
// operands as slots (slot.hpp); an optional operand that is absent is a null pointer.
// Strides count elements. They are 0 on an axis that is broadcast, and an input's may be negative.
// Operands are aligned to their element only, and outputs overlap no input unless a kernel allows
// it. The compiler launches nothing whose output is empty, but an axis that is reduced or
// contracted may have length 0.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "base/cell_rule.hpp"
#include "base/epilogue.hpp"
#include "base/kv_cache.hpp"
#include "base/requantization.hpp"
#include "base/scalar_op.hpp"
#include "base/tile_function.hpp"
#include "base/token_choice.hpp"
#include "base/weight_format.hpp"
#include "headrace/dtype.hpp"
#include "kernels/slot.hpp"

namespace headrace::kernels {

using headrace::Epilogue;
using Index = std::int64_t;
using Extents = std::vector<Index>;

/// A GPU's tensor cores round their factors to 16 bits, so a value that is to be one may have a
/// *mirror*: its elements, rounded, at the same places in a block of their own. The launch that
/// writes the value writes that too. Where an element of an f16 mirror is not finite, readers take
/// the f32 element instead.
struct Mirrors {
  /// Each operand's mirror is an operand too, and a workspace comes behind them all.
  static constexpr int operands = 10;
  static constexpr Slot of(Slot slot) { return {operands / 2 + slot.position, slot.role}; }

  /// The types of the mirrors of the factors that are not weights, and of the output; or f32.
  DType inputs = DType::f32, result = DType::f32;
  /// Whether any launch reads the output in f32. If none does, an f32 element is written only where
  /// its mirror is not finite.
  bool result_is_read = true;
};

/// Evaluates a straight-line program at every point of `shape`. With no instructions it is a
/// strided copy: a transpose, a slice, a broadcast.
struct ElementwiseProblem {
  struct Input {
    DType dtype{};
    Extents strides;
    bool scalar = false;  ///< A promise that it is one value in every launch, whatever the sizes.
  };
  struct Instruction {
    ScalarOp op{};
    DType dtype{};  ///< Of the result.
    /// Registers: the inputs come first, and then one for each earlier instruction.
    std::array<int, 3> operands{};
  };

  Extents shape;
  std::vector<Input> inputs;
  std::vector<Instruction> instructions;
  Extents output_strides;  ///< The output takes the last register.

  /// Copies `count` dense elements, with a cast if the two types differ.
  static ElementwiseProblem dense_copy(Index count, DType from, DType to) {
    ElementwiseProblem problem{{count}, {{from, {1}}}, {}, {1}};
    if (from != to) problem.instructions = {{ScalarOp::cast, to}};
    return problem;
  }

  static constexpr Slot input(std::size_t number) { return reads(static_cast<int>(number)); }
  Slot output() const { return writes(static_cast<int>(inputs.size())); }
};

/// Reduces the middle axis of a dense [outer, length, inner], for any type but f16 and bf16.
struct ReduceProblem {
  static constexpr Slot input = reads(0), output = writes(1), workspace = workspace_at(2);

  ReduceOp op{};
  DType dtype{};
  Index outer = 1, length = 1, inner = 1;
  bool last_index = false;  ///< Which of several equal extremes `arg_min` and `arg_max` give.
};

/// Along the middle axis of a dense f32 or f64 [outer, length, inner].
struct SoftmaxProblem {
  static constexpr Slot input = reads(0), output = writes(1);

  DType dtype{};
  Index outer = 1, length = 1, inner = 1;
  bool log = false;
};

/// Normalises each row of a dense f32 or f64 [rows, length].
struct LayerNormProblem {
  static constexpr Slot input = reads(0), output = writes(3);
  static constexpr Slot scale = reads(1), bias = reads(2);  ///< Optional, and [length].

  DType dtype{};
  Index rows = 1, length = 1;
  double epsilon = 0;
  bool centred = true;  ///< If not, the mean is taken to be 0: the root-mean-square norm.
  Mirrors mirrors = {};
};

/// Rearranges the right-hand matrix of an f32 matmul, strided [k, n], into `panels` or `pairs`.
/// Its operands are the `PackSlots`.
struct PackMatrixProblem {
  Index k = 0, n = 0;
  Index row_stride = 0, column_stride = 0;
  /// Launches for adjoining ranges make the whole between them. None reads before its range.
  Index first_column = 0, end_column = n;
  DType dtype = DType::f32;  ///< Or a 16-bit float.
  WeightFormat format = {DType::f32, WeightFormat::Layout::panels};
};

/// Rearranges a block-quantised matrix [k, n] into the layout `blocks`. Every operand is dense.
struct PackBlocksProblem {
  /// u8 [n, blocks, bytes], with the first code of a byte in its lowest bits.
  static constexpr Slot codes = reads(0), packed = writes(1);
  static constexpr Slot scales = reads(2);       ///< [n, blocks], of the format's storage type.
  static constexpr Slot zero_points = reads(3);  ///< u8 [n, blocks], if the format has them.

  Index k = 0, n = 0;
  WeightFormat format = {};
};

/// A batch of [m, k] x [k, n] GEMMs in f32, f64, or a 32- or 64-bit integer type, into a dense
/// [batch..., m, n]. A is the input and B the weights, and the bias is [n].
/// Its operands are the `GemmSlots`.
struct MatmulProblem {
  DType dtype{};
  Extents batch;
  Index m = 0, k = 0, n = 0;
  Extents a_strides;  ///< One for each batch axis, then for m and k.
  Extents b_strides;  ///< One for each batch axis, then for k and n. Unused if B is packed.
  /// Of B. In the CPU's layouts one matrix serves the whole batch, and but for `panels` the rows of
  /// A are contiguous. If B is stored in 16 bits, a GPU may round A to that type too, unless it
  /// would overflow.
  WeightFormat format = {};
  Epilogue epilogue;
  bool rounded = false;  ///< Whether a GPU may round f32 factors to 10 bits of fraction.
  Mirrors mirrors = {};
};

/// Writes out a block-quantised matrix [k, n] as dense f32 [n, k rounded up to whole blocks], which
/// must be aligned to 16 bytes. The other operands are as for a `PackBlocksProblem`.
struct WidenBlocksProblem {
  static constexpr Slot codes = reads(0), widened = writes(1);
  static constexpr Slot scales = reads(2), zero_points = reads(3);

  Index k = 0, n = 0;
  WeightFormat format = {};  ///< Its layout is `plain`.
};

/// A few rows of f32, [m, k], times a block-quantised matrix [k, n] that is not packed, into a
/// dense [m, n]. Its first operands are the `GemmSlots`.
struct BlockRowsProblem {
  /// As for a `PackBlocksProblem`, but the codes must be aligned to 16 bytes.
  struct Matrix {
    Slot codes, scales, zero_points;
  };
  static constexpr Matrix weights{GemmSlots::weights, reads(5), reads(6)};
  static constexpr Matrix gated_weights{reads(7), reads(8), reads(9)};  ///< Present if `gated`.
  static constexpr Slot norm_scale = reads(10);                         ///< Optional, and [k].

  Index m = 1, k = 0, n = 0;
  Index row_stride = 0;      ///< The elements of a row are neighbours.
  WeightFormat format = {};  ///< Of both matrices. Its layout is `plain`.
  Epilogue epilogue = {};
  /// If given, each row first goes through a root-mean-square norm with this epsilon.
  std::optional<double> epsilon = {};
  /// Whether what the epilogue gives is then multiplied by the rows' product with a second matrix.
  bool gated = false;
};

/// A window that slides over height and width.
struct Window {
  std::array<Index, 2> size{1, 1}, stride{1, 1}, dilation{1, 1};
  std::array<Index, 2> pad_begin{}, pad_end{};
};

/// Dense images of [batch, height, width, channels]: channels are last in memory.
struct ImageSizes {
  Index batch = 1;
  std::array<Index, 2> input{1, 1}, output{1, 1};
};

/// Rearranges dense filters, [output_channels, input_channels / groups, height, width],
/// into `format`. The result serves every image size.
/// Its operands are the `PackSlots`.
struct FilterProblem {
  DType dtype{};  ///< A float, u8 or i8.
  Index input_channels = 0, output_channels = 0, groups = 1;
  Window window;             ///< The padding is ignored.
  WeightFormat format = {};  ///< Its layout decides the convolution's algorithm.
  /// Whether they are the [input_channels, output_channels] matrix of a matmul of bytes.
  bool is_matrix = false;
};

/// The weights are packed filters. Those in 16 bits meet f32 images, and f64 has no epilogue. Those
/// in bytes meet u8 images, both less their zero points, in exact sums that wrap.
/// Its operands are the `GemmSlots`, and for bytes the `IntegerSlots`.
struct ConvolutionProblem {
  FilterProblem filter;  ///< As it was packed, but with the padding of this launch.
  ImageSizes sizes;
  Epilogue epilogue;
  bool rounded = false;  ///< As in `MatmulProblem`.
  Requantization requantization = {};
  /// Whether the channels come first instead. Filters in `planes` take either input, and their
  /// output and residual are always planar. Those in `panels` may give a planar output if there is
  /// no residual.
  bool planar_input = false, planar_output = false;
  Mirrors mirrors = {};

  bool takes_bytes() const { return is_integer(filter.dtype); }
};

/// Convolutions of which each reads the result of the one before, and only the last may have a
/// residual.
struct ConvolutionChainProblem {
  std::vector<ConvolutionProblem> stages;

  /// Each stage has room for all the slots of a convolution. Those between stages are left out.
  static constexpr int stage_slots = IntegerSlots::workspace;
  static constexpr Slot slot(std::size_t stage, Slot own) {
    return {static_cast<int>(stage) * stage_slots + own, own.role};
  }
};

/// The scale and the zero point, as two f32, that spread dense f32 values and 0 over a u8.
struct FitRangeProblem {
  static constexpr Slot input = reads(0), output = writes(1), workspace = workspace_at(2);

  Index count = 0;
};

/// Replaces each of some dense bytes by its entry in a table of 256.
struct LookupProblem {
  static constexpr Slot input = reads(0), table = reads(1), output = writes(2);

  Index count = 0;
};

/// Pools f32, f64 or u8 images. The last window may reach past `pad_end`, and that part never
/// counts. An average of u8 is an f32, of the values less `zero_point`.
struct PoolProblem {
  static constexpr Slot input = reads(0), output = writes(1);

  enum class Kind { max, average, average_with_padding };

  Kind kind{};
  DType dtype{};
  Index channels = 0;
  Window window;  ///< For u8 it has at most `most_byte_taps`.
  ImageSizes sizes;
  int zero_point = 0;
  Mirrors mirrors = {};

  static constexpr Index most_byte_taps = 4096;
};

/// A window that slides along one axis.
struct WindowAxis {
  /// The limit on a window's taps: on each axis for a separable kernel, and otherwise in all.
  static constexpr Index most_taps = 16'384;

  Index input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad_begin = 0, pad_end = 0;

  Index reach() const { return (taps - 1) * dilation + 1; }
  Index place(Index window, Index tap) const {
    return window * stride - pad_begin + tap * dilation;
  }
};

/// Filters the rows, and perhaps then the columns, of a dense [outer, rows, columns, inner].
struct ResampleProblem {
  static constexpr Slot input = reads(0), output = writes(1);
  /// The limit on the reach of the columns, times `inner`, times the taps of the rows.
  static constexpr Index most_terms = 65'536;

  /// The pools treat padding as a `PoolProblem` does. For `weighted` the inputs beyond an end
  /// repeat it, and each window holds at least one input.
  enum class Kind { weighted, max, average, average_with_padding };

  struct Axis : WindowAxis {
    Extents starts = {};  ///< Of each window, if they are not evenly spaced.
    /// [output, tap]. A weighted axis without them has one tap, whose bits it moves.
    std::vector<float> weights = {};

    Index start(Index window) const { return starts.empty() ? place(window, 0) : starts[window]; }
  };

  Kind kind{};
  DType dtype{}, result{};  ///< Each is f32 or u8, which is rounded with ties to even, and clamped.
  Index outer = 1, inner = 1;
  Axis rows;
  std::optional<Axis> columns;
};

/// Reads dense f32 images at points, into a dense [batch, channels, points].
struct SampleProblem {
  static constexpr Slot input = reads(0), output = writes(1);
  /// Dense f32 [batch, points], in pixels.
  static constexpr Slot coordinates(std::size_t axis) { return reads(2 + static_cast<int>(axis)); }
  /// An f32 must hold each coordinate, and an i32 each place in one image.
  static constexpr std::size_t most_axes = 3;
  static constexpr Index most_size = Index{1} << 22, most_elements = (Index{1} << 31) - 1;

  Index batch = 1, channels = 1, points = 1;
  Extents sizes;
  Index taps = 1;  ///< On each axis: 1 for the nearest pixel, 2 for a line and 4 for a cubic.
  /// What a point outside the image reads. If both are false, it reads the nearest border.
  bool zero_outside = false, reflects = false;
  /// Whether points reflect at the centres of the outer pixels, and not at their edges.
  bool corners_aligned = false;
  bool input_channels_last = false, output_channels_last = false;
};

/// For each window of dense f32 [planes, inputs...], where in the whole of it the first NaN or else
/// the first maximum lies, as dense i64 [planes, outputs...].
struct PoolIndicesProblem {
  static constexpr Slot input = reads(0), output = writes(1);

  Index planes = 1;
  std::vector<WindowAxis> axes;
  bool column_major = false;  ///< How the places within a plane are counted.
};

/// col2im, from dense f32 [planes, taps..., outputs...] to [planes, inputs...]: each element is the
/// sum of the taps that would read it.
struct FoldProblem {
  static constexpr Slot input = reads(0), output = writes(1);

  Index planes = 1;
  std::vector<WindowAxis> axes;
};

/// `softmax(scale * q k' + mask) v` in f32, in memory linear in the lengths.
/// Strides are for [batch, head, row, column]. The column stride is 1 for q, v and the output, and
/// 0 or 1 for the mask.
struct AttentionProblem {
  static constexpr Slot query = reads(0), key = reads(1), value = reads(2);
  static constexpr Slot score_mask = reads(3);  ///< Present if `mask` is.
  static constexpr Slot result = writes(4), workspace = workspace_at(5);

  using Strides = std::array<Index, 4>;

  Index batch = 1, heads = 1, queries = 0, keys = 0, depth = 0, value_depth = 0;
  float scale = 1;
  Strides q{}, k{}, v{}, output{};  ///< k is [batch, head, key, depth].
  std::optional<Strides> mask;      ///< [batch, head, query, key]
  /// Probabilities that are NaN, as in a row that is masked whole with -infinity, count as 0.
  bool zero_nan_probabilities = false;
  DType declared = DType::f32;  ///< If it has 16 bits, a GPU may round all factors to that type.
  Mirrors mirrors = {};
  /// If positive, there is no mask, and query i sees the first `i + causal` keys.
  Index causal = 0;
  /// How many neighbouring heads share one head of the keys and values.
  Index sharers = 1;
};

/// One step of causal attention in f32, in which each row is a token of some sequence. It writes
/// the row's key and value into that sequence's KV cache (base/kv_cache.hpp), and attends to the
/// cache up to there. A row of padding gives zeros. No size of it depends on how long the sequences
/// are.
struct CachedAttentionProblem {
  /// [rows, heads or key heads, depth], dense within a row.
  static constexpr Slot query = reads(0), key = reads(1), value = reads(2);
  static constexpr Slot places = reads(3);  ///< A `kv_cache::Place` for each row.
  /// [rows, rotated / 2], if anything is rotated: the angles for the row's query and key.
  static constexpr Slot cosines = reads(4), sines = reads(5);
  /// Both are optional, and [heads]. A sink is a score with no value, and a slope is taken from a
  /// score for each position that its key lies back.
  static constexpr Slot sinks = reads(6), slopes = reads(7);
  /// The start of a cache, which has room for every position that `places` gives it.
  static constexpr Slot cache(Index sequence) { return updates(8 + static_cast<int>(sequence)); }
  static constexpr Slot result = writes(8 + kv_cache::most_sequences);  ///< Dense.
  static constexpr Slot workspace = workspace_at(result + 1);

  Index rows = 1, heads = 1, key_heads = 1, depth = 1;
  Index query_stride = 0, key_stride = 0, value_stride = 0;
  float scale = 1;
  float cap = 0;     ///< If positive, `tanh` keeps the scores below it.
  Index window = 0;  ///< How many keys a query sees, its own among them, or 0 for all.
  Index rotated = 0;
  bool interleaved = false;
  DType storage = DType::f32;  ///< Or a 16-bit float.
  Index page = 0, offset = 0;  ///< The elements of a page, and those before this layer's.
};

/// A recurrent layer in f32, with ONNX's gates: 1 for a plain cell, 3 for a GRU and 4 for an LSTM.
/// Every operand is dense.
struct RecurrenceProblem {
  /// [steps + states, batch, units]: the hidden state at each time, then the last one, and for an
  /// LSTM the last state of the cells.
  static constexpr Slot output = writes(0);
  /// The inputs' share of each gate, [steps, batch, gates, units].
  static constexpr Slot inputs = reads(1);
  /// Optional, and added to the state's share: [gates, units].
  static constexpr Slot bias = reads(2);
  /// The first states, [batch, units]. Only an LSTM has cells.
  static constexpr Slot hidden = reads(3), cell = reads(4);
  /// What the hidden state is multiplied by, [units, units].
  static constexpr Slot matrix(Index gate) { return reads(5 + static_cast<int>(gate)); }
  static constexpr Index most_gates = 4;
  /// i64 [batch], from 0 to `steps`. Past its length a row keeps its states, and gives zeros.
  static constexpr Slot lengths = reads(9);
  /// What an LSTM's first three gates take from the state of its cells, [3, units].
  static constexpr Slot peepholes = reads(10);

  Index gates = 1, steps = 0, batch = 1, units = 1;
  bool backwards = false;
  WeightFormat format = {};  ///< Of the matrices: `plain`, `panels`, or `blocks` that round.
  CellRule rule = {};
  bool has_lengths = false, has_peepholes = false;
};

/// The one form behind every gather. For each point p of `shape`:
///   output[p] = data[dot(p, data_strides) + sum over j of index(p, j) * axes[j].stride]
/// where index(p, j) = indices[dot(p, index_strides) + j * component_stride]. A negative index
/// counts from the end, and one out of range throws `invalid_argument` with the index and the
/// length. The indices are i32 or i64, and the output is dense.
struct GatherProblem {
  static constexpr Slot data = reads(0), indices = reads(1), output = writes(2);

  struct Axis {
    Index length = 0, stride = 0;
  };

  DType dtype{}, index_dtype{};
  Extents shape, data_strides, index_strides;
  std::vector<Axis> axes;
  Index component_stride = 0;
};

/// The reverse of a gather: for each point, a value replaces the element that `places` would
/// read, or is combined with it. Those that combine do so in row-major order. f16 and bf16 can only
/// be replaced. The values are dense.
struct ScatterProblem {
  static constexpr Slot values = reads(0), indices = reads(1), data = updates(2);

  GatherProblem places;
  std::optional<ScalarOp> combine = {};
};

/// Running sums or products along the middle axis of a dense [outer, length, inner], in f32, f64,
/// or a 32- or 64-bit integer type.
struct ScanProblem {
  static constexpr Slot input = reads(0), output = writes(1), workspace = workspace_at(2);

  DType dtype{};
  Index outer = 1, length = 1, inner = 1;
  bool exclusive = false, reverse = false;
  bool multiplies = false;  ///< Only on the CPU.
};

/// Turns the first `pairs` pairs of each head of f32, and copies the rest. Heads lie along three
/// strided axes, and so do their angles. The output is dense.
struct RotationProblem {
  static constexpr Slot input = reads(0), cosines = reads(1), sines = reads(2), output = writes(3);
  static constexpr Index deepest = 16384;  ///< A tile takes whole heads.

  Extents shape, input_strides, cosine_strides, sine_strides;
  Index depth = 0, pairs = 0;
  bool interleaved = false;
};

/// The first `kept` elements of the Fourier transforms of strided f32 [batch, signals, samples,
/// parts], as a dense [batch, signals, kept, 2]. Signals are cut or padded to `length`.
struct FourierProblem {
  static constexpr Slot input = reads(0), output = writes(2);
  static constexpr Slot window = reads(1);  ///< Optional, and [samples].

  static constexpr Index longest = 4096, largest_factor = 31;
  static constexpr bool takes(Index length) {
    Index rest = length;
    for (Index factor = 2; factor <= largest_factor; ++factor) {
      while (rest % factor == 0) rest /= factor;
    }
    return length <= longest && rest == 1;
  }

  Index batch = 1, signals = 1, samples = 1, parts = 1;
  std::array<Index, 4> strides{};
  Index length = 1, kept = 1;
  bool inverse = false;
};

/// The places of the `count` least or greatest elements in each row of a dense [rows, length], in
/// order. Equal ones keep their order, and NaN is the greatest. The output is i64.
struct SortProblem {
  static constexpr Slot input = reads(0), output = writes(1), workspace = workspace_at(2);

  DType dtype{};
  Index rows = 1, length = 1, count = 1;
  bool descending = false;
};

/// Runs a custom operator.
struct CallProblem {
  std::shared_ptr<const TileFunction> function;
  int input_count = 0;

  static constexpr Slot input(int number) { return reads(number); }
  Slot output() const { return writes(input_count); }
};

/// Chooses a language model's next token from each row of logits. Every operand is dense.
struct TokenChoiceProblem {
  static constexpr Slot logits = reads(0);  ///< f32 [rows, vocabulary]
  static constexpr Slot rules = reads(1);   ///< A `TokenRule` for each row.
  /// Optional: for each row, 32-bit words with a bit set for each token to be penalised.
  static constexpr Slot seen = reads(2);
  static constexpr Slot choices = writes(3);  ///< A `TokenChoice` for each row.
  static constexpr Slot workspace = workspace_at(4);

  Index rows = 1, vocabulary = 1;
};

/// Writes 0, 1, 2... as i64.
struct IotaProblem {
  static constexpr Slot output = writes(0);

  Index length = 0;
};

/// The coordinates of the `count` true elements of a dense bool tensor, as i64 [rank, count].
struct NonZeroProblem {
  static constexpr Slot input = reads(0), output = writes(1), workspace = workspace_at(2);

  Extents shape;
  Index count = 0;
};

/// Every target must say what it does with each of these, or it does not compile.
using Problem =
    std::variant<ElementwiseProblem, ReduceProblem, SoftmaxProblem, LayerNormProblem,
                 PackMatrixProblem, PackBlocksProblem, MatmulProblem, FitRangeProblem,
                 LookupProblem, FilterProblem, ConvolutionProblem, ConvolutionChainProblem,
                 PoolProblem, ResampleProblem, SampleProblem, PoolIndicesProblem, FoldProblem,
                 AttentionProblem, CachedAttentionProblem, RotationProblem, RecurrenceProblem,
                 GatherProblem, ScatterProblem, ScanProblem, FourierProblem, SortProblem,
                 TokenChoiceProblem, CallProblem, IotaProblem, NonZeroProblem, WidenBlocksProblem,
                 BlockRowsProblem>;

}  // namespace headrace::kernels
