add_library(headrace_peak OBJECT peak.cpp)
target_include_directories(headrace_peak PUBLIC ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(headrace_peak PUBLIC headrace_options hwy::hwy)

add_executable(fma_peak fma_peak.cpp)
target_link_libraries(fma_peak PRIVATE headrace_peak)

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE headrace_peak headrace_kernels_layer headrace::runtime)
