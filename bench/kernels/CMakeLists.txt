add_executable(fma_peak fma_peak.cpp)
target_link_libraries(fma_peak PRIVATE headrace_options headrace_whole)

add_executable(kernel_bench kernel_bench.cpp)
target_link_libraries(kernel_bench PRIVATE headrace_options headrace_whole hwy::hwy)

if(CMAKE_SYSTEM_NAME STREQUAL "Linux" AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_library(only_avx2 MODULE only_avx2.cpp)
endif()
