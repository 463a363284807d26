#pragma once

// The tiled product behind matmul and convolution, and its way through a vendor's library.

#include <string_view>

#include "kernels/gpu/call.hpp"

namespace headrace::kernels::gpu {

struct ProductSizes {
  Index batch = 1, m = 0, n = 0, k = 0;
};

/// Finishes `call` as a batch of products, in the tile that suits the sizes. The call must have an
/// epilogue, and these macros:
/// - `T`, the type of the elements and of their sums.
/// - `A_ALONG_K` and `B_ALONG_K`, 1 if neighbouring threads should read neighbouring k.
/// - `FIND_MATRICES(matrix)`, which may declare what the others need for one product of the batch.
/// - `Row`, a type, and `FIND_ROW(found, row)`, which sets one for a row of A.
/// - `A_AT(found, depth)` and `B_AT(depth, column)`, the elements.
/// - `STORE(sum, row, column)`.
Kernel tiled_product(const Target& target, std::string_view name, const Call& call,
                     const ProductSizes& sizes);

/// Whether the library is there, and the product is large enough to gain from it.
bool suits_library(const Target& target, DType dtype, const ProductSizes& sizes);

/// Completes `path`, which has its name, factors and shape, and gives it to the kernel. The
/// kernel's operands are a matmul's, and its workspace grows by the library's.
void add_library_path(Kernel& kernel, LibraryPath path, const Target& target,
                      const Epilogue& epilogue);

}  // namespace headrace::kernels::gpu
