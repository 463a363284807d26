#pragma once

#include <optional>

#include "kernels/gpu/call.hpp"

namespace headrace::kernels::gpu {

/// A call with the operands, sizes and strides of an attention, and the macro `AT(name, row)`: the
/// offset of a row of that operand, in the `head` of the `image`.
Call attention_call(const AttentionProblem& problem, const Target& target);

/// Flash attention on tensor cores, if the problem may be rounded and its rows are whole runs.
std::optional<Candidate> tensor_core_attention(const AttentionProblem& problem,
                                               const Target& target);

}  // namespace headrace::kernels::gpu
