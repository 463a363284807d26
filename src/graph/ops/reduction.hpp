#pragma once

// Operators that combine the elements along axes.

#include "base/scalar_op.hpp"
#include "graph/operands.hpp"
#include "graph/ops/attributes.hpp"

namespace headrace::ir {

/// (x, optional axes)
struct Reduce {
  ReduceOp op{};
  bool keep_axes = false;
  bool none_means_all = true;  ///< What an absent or empty list of axes means.
  bool last_index = false;     ///< Which of equal extremes `arg_min` and `arg_max` give.

  /// One flag for each axis of x, if the axes are known.
  std::optional<std::vector<bool>> reduced_axes(const Operands& operands) const;

  static constexpr std::size_t shape_operands = 1;
  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Reduce, op, keep_axes, none_means_all, last_index);
};

/// (x, sizes): sums over the axes along which a tensor of those sizes was broadcast to x's.
struct SumTo {
  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(SumTo);
};

/// (x)
struct Softmax {
  Index axis = -1;
  bool log = false;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Softmax, axis, log);
};

/// (x, optional scale, optional bias): normalises over the axes from `axis` on. The scale and the
/// bias have one element for each of those.
struct LayerNorm {
  Index axis = -1;
  double epsilon = 0;
  bool centred = true;  ///< Only the compiler makes a root-mean-square norm, which is not.

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(LayerNorm, axis, epsilon, centred);
};

/// (x, axis): running sums.
struct Scan {
  bool exclusive = false, reverse = false;
  bool multiplies = false;  ///< Only the compiler makes running products, where it has a kernel.

  static constexpr std::size_t shape_operands = 1;
  static Type infer(const Operands& operands);
  HEADRACE_ATTRIBUTES(Scan, exclusive, reverse, multiplies);
};

/// (x of [batch, signals, samples, 1 or 2], optional window of [samples]): the first `kept`
/// elements of the Fourier transform of each signal, as [batch, signals, kept, 2]. A signal is
/// multiplied by the window, and cut or padded to `length`.
struct Fourier {
  Index length = 1, kept = 1;
  bool inverse = false;

  Type infer(const Operands& operands) const;
  HEADRACE_ATTRIBUTES(Fourier, length, kept, inverse);
};

}  // namespace headrace::ir
