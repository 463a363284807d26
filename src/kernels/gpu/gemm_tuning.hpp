#pragma once

// The candidates for a matmul or a convolution.

#include <optional>

#include "kernels/gpu/gemm.hpp"

namespace headrace::kernels::gpu {

/// A GEMM as a vendor's library would be told of it, but for its types and its epilogue.
struct LibraryForm {
  std::variant<driver::GemmShape, driver::ConvolutionShape> shape;
  Index dense_a = 0;  ///< The elements of A, if they lie with no gap; otherwise 0.
};

/// Whether a GEMM with such a second factor is large enough to have candidates. The rows are
/// left out, so that a layer takes the same path at every length of its input.
constexpr bool has_candidates(Index k, Index n) { return k * n >= 512; }

/// The portable kernel with its candidates. `layout` describes what else tells problems apart.
KernelPointer make_gemm(Gemm gemm, std::string_view layout,
                        const std::optional<LibraryForm>& library);

/// Adds the candidates for a processor, if the rows of B are contiguous.
void offer_vectors(EmittedKernel& kernel, const std::shared_ptr<const Gemm>& gemm);

/// Adds the candidate for a few rows, if both factors lie in runs along k.
void offer_rows(EmittedKernel& kernel, const std::shared_ptr<const Gemm>& gemm);

/// Adds the library's candidates to the kernel, whose workspace grows to what they need.
void offer_library(EmittedKernel& kernel, const std::shared_ptr<const Gemm>& gemm,
                   const LibraryForm& form);

}  // namespace headrace::kernels::gpu
