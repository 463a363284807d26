#pragma once

#include "graph/composites/resize.hpp"

namespace headrace::compose {

/// (images [batch, channels, spatial...], then pixel coordinates [batch, points] on each spatial
/// axis): the images at those points, as [batch, channels, points].
/// graph/api/composite.hpp says what the members are for.
struct Sampler {
  HEADRACE_NAMED_ENUM(Border, zeros, border, reflection);

  Interpolation mode = Interpolation::linear;
  Border border = Border::zeros;
  bool corners_aligned = false;

  static ir::Type infer(const ir::Operands& in) { return ir::Type::of_rank(in[0].dtype, 3); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(Sampler, mode, border, corners_aligned);
};

}  // namespace headrace::compose
