#pragma once

#include <cstdint>
#include <limits>

namespace headrace {

/// What the cells of a recurrent layer do with the sums of their gates, as a kernel takes it.
struct CellRule {
  static constexpr float unbounded = std::numeric_limits<float>::infinity();

  struct Function {
    enum class Shape : std::uint8_t { sigmoid, tanh, line };

    Shape shape{};
    /// A line is `slope * x + offset`, kept from `low` to `high`.
    float slope = 1, offset = 0, low = -unbounded, high = unbounded;

    bool operator==(const Function&) const = default;
  };

  /// A plain cell has only a candidate, and only an LSTM has a function of its output.
  Function gate{Function::Shape::sigmoid};
  Function candidate{Function::Shape::tanh}, output{Function::Shape::tanh};
  float bound = unbounded;    ///< On the arguments of `gate` and `candidate`.
  bool resets_first = false;  ///< A GRU's reset gate scales the state, and not its product.
  bool coupled = false;       ///< An LSTM's forget gate is one minus its input gate.

  bool operator==(const CellRule&) const = default;
};

}  // namespace headrace
