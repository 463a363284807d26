#pragma once

namespace headrace::kernels::cpu {

/// The instructions that kernels use beyond those of their Highway target.
struct Extensions {
  bool wide_dots = false;    ///< AVX-512 VNNI.
  bool dots = false;         ///< AVX-VNNI, or Arm's dot products.
  bool bf16_dots = false;    ///< AVX-512's or Arm's.
  bool fast_bf16 = false;    ///< Whether those beat f32.
  bool byte_tables = false;  ///< AVX-512 VBMI.
};

/// Those of this processor.
Extensions extensions();

/// For tests and benchmarks: kernels that are made from now on do without them, or with them again.
void allow_extensions(bool allowed);

}  // namespace headrace::kernels::cpu
