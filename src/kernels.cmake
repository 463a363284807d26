# The kernel families. Only src/kernels/cpu/simd is compiled once for each instruction set.
headrace_layer(kernels hwy::hwy)
