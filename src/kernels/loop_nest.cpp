#include "kernels/loop_nest.hpp"

#include <algorithm>
#include <utility>

#include "kernels/arithmetic.hpp"

namespace headrace::kernels {

void LoopNest::merge_axes() {
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Index length = shape[axis];
    if (length == 1) continue;
    const auto continues = [&](const Extents& steps) {
      return steps[kept - 1] == steps[axis] * length;
    };
    if (kept > 0 && std::ranges::all_of(strides, continues)) {
      shape[kept - 1] *= length;
    } else {
      shape[kept++] = length;
    }
    for (Extents& steps : strides) steps[kept - 1] = steps[axis];
  }
  shape.resize(kept);
  for (Extents& steps : strides) steps.resize(kept);
}

void LoopNest::sort_axes(std::size_t operand) {
  const Extents& key = strides[operand];
  for (std::size_t next = 1; next < shape.size(); ++next) {
    for (std::size_t axis = next; axis > 0 && key[axis - 1] < key[axis]; --axis) {
      swap_axes(axis - 1, axis);
    }
  }
}

void LoopNest::pad_to(std::size_t rank) {
  if (shape.size() >= rank) return;
  const std::size_t missing = rank - shape.size();
  shape.insert(shape.begin(), missing, 1);
  for (Extents& steps : strides) steps.insert(steps.begin(), missing, 0);
}

void LoopNest::swap_axes(std::size_t a, std::size_t b) {
  std::swap(shape[a], shape[b]);
  for (Extents& steps : strides) std::swap(steps[a], steps[b]);
}

ScatterNests::ScatterNests(const GatherProblem& places)
    : apart{{}, std::vector<Extents>(3)}, together(apart) {
  for (std::size_t axis = 0; axis < places.shape.size(); ++axis) {
    LoopNest& nest = places.data_strides[axis] != 0 ? apart : together;
    nest.shape.push_back(places.shape[axis]);
    nest.strides[0].push_back(places.data_strides[axis]);
    nest.strides[1].push_back(places.index_strides[axis]);
    nest.strides[2].push_back(product(std::span(places.shape).subspan(axis + 1)));
  }
  apart.merge_axes();
  together.merge_axes();
}

}  // namespace headrace::kernels
