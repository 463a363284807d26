#pragma once

// graph/api/composite.hpp says what the members are for.

#include "graph/api/composite.hpp"

namespace headrace::compose {

/// The operands and the result of `ir::Fourier`, in f32 or f64 and for any length.
struct FourierTransform {
  Index length = 1, kept = 1;
  bool inverse = false;

  ir::Fourier primitive() const { return {length, kept, inverse}; }

  ir::Type infer(const ir::Operands& in) const { return primitive().infer(in); }
  Value decompose(const Values& in) const;
  HEADRACE_ATTRIBUTES(FourierTransform, length, kept, inverse);
};

}  // namespace headrace::compose
