# The kernel families. Only src/kernels/cpu/simd is compiled once for each instruction set.
headrace_layer(kernels hwy::hwy)
# Several calls of a vector function overlap only if their instructions alternate, and on x86 GCC
# leaves them in source order unless it is asked.
set_source_files_properties(
  kernels/cpu/simd/elements.cpp kernels/cpu/simd/gemm.cpp kernels/cpu/simd/rows.cpp
  PROPERTIES COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
