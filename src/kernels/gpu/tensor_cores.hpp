#pragma once

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// Declares `u32 NAME(float low, float high)`, which rounds both to f16 or bf16.
void declare_pair_rounding(KernelCall& call, std::string_view name, DType dtype);

/// Declares the instructions of tensor cores, for factors in f16, bf16 or, for f32, TF32. Only CUDA
/// has them. They work on 32-bit words, of one TF32 factor or two of the others, and a whole warp
/// calls them together. With `g` for a thread's lane / 4 and `t` for its lane % 4:
/// - `multiply(c, a, b)` adds a GEMM of 16 rows by 8 words by 8 columns to `c`. `a` is the words
///   (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4), and `b` the words t and t + 4 of column g.
///   `c` is the sums (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
/// - `load_fragments(to, from)` reads four blocks of 8 rows by 4 words from shared memory. Each
///   lane points at one row, and gets word t of row g of each block.
/// - `load_transposed(to, from)` does the same with each block's 16-bit elements transposed.
/// - `round_to_word(x)`, or `round_to_word(low, high)` for 16 bits.
void declare_tensor_cores(KernelCall& call, DType factors);

/// Declares a thread's copies into shared memory that pass through no register:
/// - `start_copy(to, from, exists)` copies 16 aligned bytes, or else zeros and reads nothing.
/// - `end_batch()` makes a batch of the copies that were started since the last one.
/// - `await_batches_but<count>()` waits for all but the latest. Other threads need a barrier too.
void declare_asynchronous_copies(KernelCall& call);

}  // namespace headrace::kernels::gpu
