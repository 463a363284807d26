#pragma once

#include <optional>

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// A call with the operands, sizes and strides of an attention, and the macro `AT(name, row)`: the
/// offset of a row of that operand, in the `head` of the `image`.
KernelCall attention_call(const AttentionProblem& problem, const EmitTarget& target,
                          Index other_reach = 0);

/// Whether the rows of the keys, the values and the result are made of aligned runs of 16 bytes.
bool has_rows_of_runs(const AttentionProblem& problem);

/// Flash attention on tensor cores, if the problem may be rounded and has rows of runs.
std::optional<Candidate> tensor_core_attention(const AttentionProblem& problem,
                                               const EmitTarget& target);

/// Adds the candidate for a few queries and many keys, if the problem has rows of runs.
void offer_key_splits(EmittedKernel& kernel, const AttentionProblem& problem,
                      const EmitTarget& target);

}  // namespace headrace::kernels::gpu
