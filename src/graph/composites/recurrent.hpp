#pragma once

// RNN, GRU and LSTM layers. graph/api/composite.hpp says what the members are for.

#include "graph/api/composite.hpp"

namespace headrace::compose {

struct GateActivation {
  HEADRACE_NAMED_ENUM(Kind, sigmoid, tanh, relu, softplus, softsign, leaky_relu, thresholded_relu,
                      elu, affine, scaled_tanh, hard_sigmoid);

  Kind kind{};
  double alpha = 0, beta = 0;

  Value operator()(const Value& x) const;
  HEADRACE_ATTRIBUTES(GateActivation, kind, alpha, beta);
};

/// What one step computes.
struct RecurrentCell {
  HEADRACE_NAMED_ENUM(Kind, rnn, gru, lstm);

  Kind kind{};
  std::vector<GateActivation> activations;
  double clip = 0;           ///< If not 0, the bound on the inputs of the gates' activations.
  bool reset_after = false;  ///< A GRU's reset gate is applied after its recurrent product.
  bool coupled = false;      ///< An LSTM's forget gate is one minus its input gate.

  Index gates() const { return kind == Kind::rnn ? 1 : kind == Kind::gru ? 3 : 4; }
  std::size_t states() const { return kind == Kind::lstm ? 2 : 1; }
  std::vector<GateActivation> usual_activations() const;
  HEADRACE_ATTRIBUTES(RecurrentCell, kind, activations, clip, reset_after, coupled);
};

/// The steps of one direction, once the inputs of all of them have gone through one product. Its
/// results are the hidden state of each step, and then the last states.
struct Recurrent {
  /// A last axis of `gates * units` has the gates one after the other.
  enum Operand : std::size_t {
    inputs,        ///< [steps, batch, gates * units]
    matrix,        ///< [units, gates * units], which may be stored in 16 bits or in bytes
    bias,          ///< Optional, [gates * units]
    hidden_state,  ///< [batch, units]
    cell_state,    ///< Only of an LSTM
    lengths,       ///< Optional, [batch]
    peepholes,     ///< Optional, [3 * units]
    /// Of a matrix of bytes, [1 or gates * units]. The state may then be rounded to bytes too.
    matrix_scales,
    matrix_zeros
  };

  RecurrentCell cell;
  Index units = 0;
  bool backwards = false;

  static bool is_ready(const ir::Operands& /*in*/) { return true; }
  std::vector<ir::Type> infer(const ir::Operands& in) const;
  Values decompose(const Values& given) const;
  HEADRACE_ATTRIBUTES(Recurrent, cell, units, backwards);

  /// The matrix, widened or dequantised to the type of the inputs.
  static Value wide_matrix(const Values& in);
  /// That many gates of the last axis.
  Value gate(const Value& all, Index first, Index count = 1) const {
    return slice(all, -1, first * units, (first + count) * units);
  }
};

/// (x, input weights, recurrent weights, and the optional biases, lengths, hidden states, cell
/// states and peepholes), laid out as in ONNX, and with the same results. If the weights are bytes,
/// the scales and zero points of each kind follow, as [directions, 1 or rows], and x is quantised
/// too.
struct RecurrentLayer {
  std::vector<RecurrentCell> cells;  ///< One for each direction. A second runs backwards.
  Index units = 0;                   ///< Or 0 for as many as the recurrent weights have.
  bool backwards = false, batch_first = false;

  bool is_ready(const ir::Operands& in) const {
    return units != 0 || in[2].is_static() || (in[2].rank() == 3 && ir::is_known(in[2].sizes[2]));
  }
  std::vector<ir::Type> infer(const ir::Operands& in) const;
  Values decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(RecurrentLayer, cells, units, backwards, batch_first);
};

}  // namespace headrace::compose
