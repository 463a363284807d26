#pragma once

// Comes before any Highway header. Each further target would cost compile time and add nothing for
// f32, and the loops keep vectors in arrays, which scalable vectors do not allow.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

// An array of vectors stays in registers only if every loop over it is unrolled whole. A sanitizer
// adds checks to each copy, and then unrolling only multiplies the compile time.
#ifdef HEADRACE_SANITIZED
#define HEADRACE_UNROLL
#else
#define HEADRACE_UNROLL _Pragma("GCC unroll 32")
#endif
