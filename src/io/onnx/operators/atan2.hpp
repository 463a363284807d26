#pragma once

#include <optional>

#include "graph/program.hpp"

namespace headrace::onnx {

struct Point {
  ir::ValueId y = ir::absent, x = ir::absent;
};

/// ONNX has no atan2, so PyTorch's exporters write one out:
///   where(x < 0, where(y > 0, atan(y / x) + pi, atan(y / x) - pi), atan(y / x))
/// Where y is 0 that gives -pi for pi, and NaN for 0, and a spectrum has such zeros. This gives the
/// operands if `id` is the last node of that form.
std::optional<Point> match_atan2(const ir::Program& program, ir::ValueId id);

}  // namespace headrace::onnx
