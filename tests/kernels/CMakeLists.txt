headrace_test(kernels headrace_kernels_layer headrace::runtime)
# The float64 products would take most of the suite's time unoptimised.
set_source_files_properties(reference.cpp harness.cpp launch.cpp PROPERTIES COMPILE_OPTIONS -O2)
# Parsing GoogleTest once instead of once a file saves most of the compile time.
set_target_properties(kernels_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
