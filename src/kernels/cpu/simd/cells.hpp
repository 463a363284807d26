#pragma once

// The inner loops of recurrent layers.

#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// Neighbouring units of one row, in one step.
struct CellRow {
  Index count = 0;
  const float* products = nullptr;  ///< Of the state, with the gates `product_stride` apart.
  Index product_stride = 0;
  /// In these the gates lie `stride` apart. Only the first is always there.
  const float *inputs = nullptr, *bias = nullptr, *peepholes = nullptr;
  Index stride = 0;
  /// The hidden state before the step, or for an LSTM the state of its cells.
  const float* before = nullptr;
  float* hidden = nullptr;
  float* kept = nullptr;  ///< The next state of an LSTM's cells, or a GRU's state after its reset.
};

/// A panel of f32 weights, and where its product with one row goes, in whole vectors.
struct RowPanel {
  const float* weights = nullptr;
  float* products = nullptr;
};

struct CellRoutines {
  using Step = void (*)(const CellRule& rule, const CellRow& row);

  Step plain = nullptr, gated = nullptr, memory = nullptr;
  /// A GRU that resets first takes a step in two halves. The first leaves the update gate in
  /// `hidden`, for the second to replace.
  Step reset = nullptr, update = nullptr;
  /// Gives the very sums of the GEMM, which for one row would wait for each addition. The panels
  /// are all `width` floats wide.
  void (*multiply_row)(const float* row, Index depth, const RowPanel* panels, Index count,
                       Index width) = nullptr;
};
const CellRoutines& cell_routines();

}  // namespace headrace::kernels::cpu
