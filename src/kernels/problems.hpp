#pragma once

// What each kernel family computes, with no word of how or on which device. Each problem lists its
// operands in the order a launch passes them; an optional operand that is absent is a null pointer.
// Strides count elements. They are 0 on an axis that is broadcast, and an input's may be negative.
// Operands are aligned to their element only, and outputs overlap no input unless a kernel allows
// it. The compiler launches nothing whose output is empty, but an axis that is reduced or
// contracted may have length 0.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/epilogue.hpp"
#include "base/scalar_op.hpp"
#include "base/tile_function.hpp"
#include "headrace/dtype.hpp"

namespace headrace::kernels {

using headrace::Epilogue;
using Index = std::int64_t;
using Extents = std::vector<Index>;

/// Evaluates a straight-line program at every point of `shape`. With no instructions it is a
/// strided copy: a transpose, a slice, a broadcast. Operands: the inputs, then the output.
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
};

/// Reduces the middle axis of a dense [outer, length, inner], for any type but f16 and bf16.
/// Operands: input, output.
struct ReduceProblem {
  ReduceOp op{};
  DType dtype{};
  Index outer = 1, length = 1, inner = 1;
  bool last_index = false;  ///< Which of several equal extremes `arg_min` and `arg_max` give.
};

/// Along the middle axis of a dense f32 or f64 [outer, length, inner]. Operands: input, output.
struct SoftmaxProblem {
  DType dtype{};
  Index outer = 1, length = 1, inner = 1;
  bool log = false;
};

/// Normalises each row of a dense f32 or f64 [rows, length].
/// Operands: input, optional scale [length], optional bias [length], output.
struct LayerNormProblem {
  DType dtype{};
  Index rows = 1, length = 1;
  double epsilon = 0;
  bool centred = true;  ///< If not, the mean is taken to be 0: the root-mean-square norm.
};

/// Rearranges the right-hand f32 matrix of a matmul, strided [k, n], into the form that the device
/// multiplies fastest. Operands: matrix, packed.
struct PackMatrixProblem {
  Index k = 0, n = 0;
  Index row_stride = 0, column_stride = 0;
  /// Launches for adjoining ranges make the whole between them. None reads before its range.
  Index first_column = 0, end_column = n;
};

/// What a GPU may do with the factors of an f32 product. The CPU takes only f32 weights.
struct Factors {
  /// The type that the second one is stored in. If that has 16 bits, the first may be rounded to it
  /// too, unless it would overflow.
  DType weights = DType::f32;
  bool rounded = false;  ///< Whether both may be rounded to 10 bits of fraction.
};

/// A batch of [m, k] x [k, n] products in f32, f64, or a 32- or 64-bit integer type, into a dense
/// [batch..., m, n]. Operands: a, b, optional bias [n], optional residual, output.
struct MatmulProblem {
  DType dtype{};
  Extents batch;
  Index m = 0, k = 0, n = 0;
  Extents a_strides;    ///< One for each batch axis, then for m and k.
  Extents b_strides;    ///< One for each batch axis, then for k and n. Unused when `packed`.
  bool packed = false;  ///< `b` comes from a `PackMatrixProblem` and serves the whole batch.
  Epilogue epilogue;
  Factors factors = {};
};

/// Rearranges a dense u8 or i8 [k, n] for a `ByteMatmulProblem`. Operands: matrix, packed.
struct PackBytesProblem {
  DType dtype{};
  Index k = 0, n = 0;
};

/// The exact product `a (b - zero points)`, which wraps. Operands: dense i16 a [m, k], packed b,
/// an i32 zero point for each column within the range of b's type, and dense i32 output [m, n].
struct ByteMatmulProblem {
  Index m = 0;
  PackBytesProblem b;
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

/// Rearranges dense f32 or f64 filters, [output_channels, input_channels / groups, height, width],
/// for the algorithm that suits them. The result serves every image size. Operands: filters,
/// packed.
struct FilterProblem {
  DType dtype{};
  Index input_channels = 0, output_channels = 0, groups = 1;
  Window window;  ///< The padding is ignored.
  /// Output pixels in a typical launch, over the whole batch, or 0 if unknown. It may steer the
  /// choice of algorithm, and limits nothing.
  Index expected_pixels = 0;
  /// Asks for plain sums of products, which keep whole numbers whole, and cannot fall below 0 if
  /// no term does.
  bool plain_sums = false;
  Factors factors = {};
};

/// Operands: input, packed filters, optional bias, optional residual, output. f64 has no epilogue.
struct ConvolutionProblem {
  FilterProblem filter;  ///< As it was packed, but with the padding of this launch.
  ImageSizes sizes;
  Epilogue epilogue;
};

/// f32 convolutions of which each reads the result of the one before, and only the last may have a
/// residual. Operands: input, packed filters and an optional bias for each, optional residual,
/// output.
struct ConvolutionChainProblem {
  std::vector<ConvolutionProblem> stages;
};

/// Pools f32 or f64 images. The last window may reach past `pad_end`, and that part never counts.
/// Operands: input, output.
struct PoolProblem {
  enum class Kind { max, average, average_with_padding };

  Kind kind{};
  DType dtype{};
  Index channels = 0;
  Window window;
  ImageSizes sizes;
};

/// `softmax(scale * q k' + mask) v` in f32, in memory linear in the lengths.
/// Operands: q, k, v, optional mask, output. Strides are for [batch, head, row, column]; the column
/// stride is 1 for q, v and the output, and 0 or 1 for the mask.
struct AttentionProblem {
  using Strides = std::array<Index, 4>;

  Index batch = 1, heads = 1, queries = 0, keys = 0, depth = 0, value_depth = 0;
  float scale = 1;
  Strides q{}, k{}, v{}, output{};  ///< k is [batch, head, key, depth].
  std::optional<Strides> mask;      ///< [batch, head, query, key]
  /// Probabilities that are NaN, as in a row that is masked whole with -infinity, count as 0.
  bool zero_nan_probabilities = false;
  bool rounded = false;  ///< As `Factors::rounded`, for both of its products.
};

/// A recurrent layer in f32, with ONNX's gates and their default activations: 1 for a plain cell, 3
/// for a GRU that resets after its product, and 4 for an LSTM. Operands, all dense:
///  - the output, [steps + states, batch, units]: the hidden state at each time, then the last one,
///    and for an LSTM the last state of the cells;
///  - the inputs' share of each gate, [steps, batch, gates, units];
///  - an optional bias of the state's share, [gates, units];
///  - the first hidden state, and for an LSTM that of the cells, [batch, units];
///  - for each gate a matrix that the hidden state multiplies, [units, units].
struct RecurrenceProblem {
  Index gates = 1, steps = 0, batch = 1, units = 1;
  bool backwards = false;
  bool packed = false;  ///< Whether the matrices come from a `PackMatrixProblem`.
};

/// The one form behind every gather. For each point p of `shape`:
///   output[p] = data[dot(p, data_strides) + sum over j of index(p, j) * axes[j].stride]
/// where index(p, j) = indices[dot(p, index_strides) + j * component_stride]. A negative index
/// counts from the end, and one out of range throws `invalid_argument` with the index and the
/// length. Operands: data, indices (i32 or i64), dense output.
struct GatherProblem {
  struct Axis {
    Index length = 0, stride = 0;
  };

  DType dtype{}, index_dtype{};
  Extents shape, data_strides, index_strides;
  std::vector<Axis> axes;
  Index component_stride = 0;
};

/// The reverse of a gather: for each point, the update replaces the element that `places` would
/// read, or is combined with it. Those that combine do so in row-major order. f16 and bf16 can only
/// be replaced. Operands: dense updates, indices, and the output, which already holds the data.
struct ScatterProblem {
  GatherProblem places;
  std::optional<ScalarOp> combine = {};
};

/// Running sums along the middle axis of a dense [outer, length, inner], in f32, f64, or a 32- or
/// 64-bit integer type. Operands: input, output.
struct ScanProblem {
  DType dtype{};
  Index outer = 1, length = 1, inner = 1;
  bool exclusive = false, reverse = false;
};

/// The places of the `count` least or greatest elements in each row of a dense [rows, length], in
/// order. Equal ones keep their order, and NaN is the greatest. Operands: input, i64 output.
struct SortProblem {
  DType dtype{};
  Index rows = 1, length = 1, count = 1;
  bool descending = false;
};

/// Operands: those of the function.
struct CallProblem {
  std::shared_ptr<const TileFunction> function;
};

/// Writes 0, 1, 2... as i64. Operands: output.
struct IotaProblem {
  Index length = 0;
};

/// The coordinates of the `count` true elements of a dense bool tensor, as i64 [rank, count].
/// Operands: input, output.
struct NonZeroProblem {
  Extents shape;
  Index count = 0;
};

}  // namespace headrace::kernels
