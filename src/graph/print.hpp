#pragma once

#include <string>

#include "graph/program.hpp"

namespace headrace::ir {

/// `Softmax{axis=-1}`
std::string attribute_text(const Op& op);

/// The whole program for people to read, a node on each line:
///   %2 = Matmul{declared=f32}(%0, %1) : f32[?,384]  # MatMul "encoder/q"
std::string print(const Program& program);

}  // namespace headrace::ir
