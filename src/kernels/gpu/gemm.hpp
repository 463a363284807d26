#pragma once

// The batch of GEMMs behind a matmul or a convolution, and the kernels for it.

#include <span>
#include <string>
#include <string_view>

#include "kernels/gpu/kernel_call.hpp"

namespace headrace::kernels::gpu {

struct GemmSizes {
  Index batch = 1, m = 0, n = 0, k = 0;
};

/// How a factor lies in memory.
struct FactorLayout {
  bool along_k = true;   ///< Whether neighbouring threads should read neighbouring k.
  bool in_runs = false;  ///< Whether that axis is made of contiguous, aligned runs of 16 bytes.
};

/// `call` has the operands and the epilogue, and these macros:
/// - `FIND_MATRICES(matrix)`, which may declare what the others need for one GEMM of the batch.
/// - The types `Row` and `Depth`, which `FIND_ROW(found, row)` and `FIND_DEPTH(found, depth)` set.
/// - `A_AT(found_row, found_depth)`, an element of A, which counts as 0 unless `A_HAS` the same.
/// - `A_PLACE` and `A_VALUE`, that element's offset and value, and `A_MIRROR`, A's mirror if any.
/// - `B_AT(depth, column)`, an element of B.
/// - `PLACE` and `CHANNEL`, as for `add_epilogue`.
struct Gemm {
  std::string_view name;
  EmitTarget target;
  KernelCall call;
  GemmSizes sizes;
  DType dtype = DType::f32;
  DType weights = DType::f32;  ///< The type that B is stored in.
  bool rounded = false;
  Epilogue epilogue;
  FactorLayout a, b;  ///< A is in runs only along k.
  Mirrors mirrors = {};
  bool a_suits_mirror = false;  ///< Whether it lies along k in runs of `mirror_run`.
  Index a_elements = 0;
};

/// Defines `T`, the type of A and of the sums, `W`, that of B, and `WIDEN(w)` from that to `T`.
void declare_factors(KernelCall& call, DType dtype, DType weights);

/// Defines `BRun`, which is `B_RUN` elements of B, and `B_LANE(run, i)`, which is one of them.
void declare_weight_runs(KernelCall& call, const Gemm& gemm, bool in_runs);

/// The part of the result that one group computes, and how deep a slice of the factors it holds.
struct Tile {
  Index rows = 0, columns = 0, depth = 0;
  Index across = 0;  ///< Threads, or warps on tensor cores, that lie side by side.
  int resident = 1;  ///< Groups that a multiprocessor is to hold.
  Index threads = group_size;
};

/// Adds the parameters and the macros of gemm_slices.cpp. With `splits` over 1, each group sums
/// only a part of k, into the workspace. Unless `in_runs`, elements are moved one at a time.
KernelCall tiled_call(const Gemm& gemm, const Tile& tile, Index splits, bool in_runs);
Index count_groups(const GemmSizes& sizes, const Tile& tile);
/// Of one thread, for each slice: the elements of factors that are not in runs.
Index count_single_loads(const Gemm& gemm, const Tile& tile);

/// Where the sums lie that `epilogue_step` finishes.
struct Sums {
  std::optional<Operand> parts;  ///< If absent, in the result itself.
  Index splits = 1;
  DType dtype = DType::f32;
  bool may_overflow = false;  ///< Whether they were made from A in f16, and not yet repaired.
};
Step epilogue_step(const Gemm& gemm, const Sums& sums);

/// A kind of kernel.
struct GemmFamily {
  std::string_view name;
  bool plain = true;
  std::vector<Tile> tiles;  ///< From the one that reuses most to the one that spreads widest.
  Step (*emit)(const Gemm& gemm, const Tile& tile, Index splits) = nullptr;
};
GemmFamily scalar_family();
GemmFamily tensor_core_family(const Gemm& gemm);

/// The portable kernel, which takes any type, strides and alignment.
EmittedKernel portable_gemm(const Gemm& gemm);

}  // namespace headrace::kernels::gpu
