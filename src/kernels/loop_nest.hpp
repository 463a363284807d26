#pragma once

#include <cstddef>
#include <vector>

#include "kernels/problems.hpp"

namespace headrace::kernels {

/// A shape that several strided operands walk together.
struct LoopNest {
  Extents shape;
  std::vector<Extents> strides;  ///< For each operand.

  /// Drops axes of length 1, and joins neighbours that every operand walks as one.
  void merge_axes();
  /// Orders the axes by one operand's strides, largest first.
  void sort_axes(std::size_t operand);
  /// Adds leading axes of length 1 until there are `rank`.
  void pad_to(std::size_t rank);
  void swap_axes(std::size_t a, std::size_t b);
};

/// A scatter's axes in two nests, each with the strides of the output, the indices and the updates.
struct ScatterNests {
  explicit ScatterNests(const GatherProblem& places);

  LoopNest apart;     ///< Two points that differ here never reach the same element.
  LoopNest together;  ///< Along these only the indices decide.
};

}  // namespace headrace::kernels
