#pragma once

#include <optional>
#include <vector>

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// A call with the operands, sizes and strides of an attention, the macros of mirror.hpp, and
/// these, which are about the `head` of the `image`:
/// - `AT(name, row)` is the offset of a row of an operand, and `SHARED_AT` that of a key or value.
/// - `BIAS(query, key)` is what the mask adds to a score.
/// - `KEYS_SEEN_BY(query)` counts the keys before those that a causal mask hides.
KernelCall attention_call(const AttentionProblem& problem, const EmitTarget& target,
                          Index other_reach = 0);

/// Whether the rows of the keys, the values and the result are made of aligned runs of 16 bytes.
bool has_rows_of_runs(const AttentionProblem& problem);

/// The type that tensor cores would round the factors to, with f32 for TF32. Nothing if they may
/// not, or if the problem lacks rows of runs.
std::optional<DType> tensor_core_factors(const AttentionProblem& problem, const EmitTarget& target);
/// Flash attention in that type.
std::vector<Candidate> flash_candidates(const AttentionProblem& problem, const EmitTarget& target,
                                        DType factors);

/// Adds the candidate for a few queries and many keys, if the problem has rows of runs.
void offer_key_splits(EmittedKernel& kernel, const AttentionProblem& problem,
                      const EmitTarget& target);

}  // namespace headrace::kernels::gpu
