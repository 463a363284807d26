#pragma once

#include "base/epilogue.hpp"
#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

/// Adds the last three operands of a matmul or a convolution, and two statements for a thread that
/// holds `T sums[MY_ROWS][MY_COLUMNS]` of an `m` by `n` result:
/// - `FINISH` applies the epilogue, and stores them in `y`. For f32, `FINISH_ONE` does that for one
/// sum.
/// - `PUT_PARTS(to)` stores them as they are in the array `to`, which is laid out like `y`.
///
/// `ROW_OF(i)` and `COLUMN_OF(j)` must say where a sum belongs, which may be outside the result.
/// `PLACE(row, column)` is its offset in `y`, and `CHANNEL(column)` that in the bias. Each `LANES`
/// columns are neighbours, and move in one access.
void add_epilogue(KernelCall& call, DType dtype, const Epilogue& epilogue,
                  const Mirrors& mirrors = {});

/// For a tuning key.
std::string describe(const Epilogue& epilogue);

}  // namespace headrace::kernels::gpu
