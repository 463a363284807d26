if(HEADRACE_WITH_CUDA)
  add_executable(gpu_bench gpu_bench.cpp)
  target_include_directories(gpu_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
  target_link_libraries(gpu_bench PRIVATE headrace_options headrace_cuda_headers headrace_whole)
endif()

add_executable(movement_bench movement_bench.cpp)
target_include_directories(movement_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(movement_bench PRIVATE headrace_options headrace::headrace)

add_library(model_runner MODULE model_runner.cpp)
target_link_libraries(model_runner PRIVATE headrace_options headrace::headrace)

find_library(CLBLAST_LIBRARY clblast)
find_library(OPENCL_LIBRARY OpenCL)
if(CLBLAST_LIBRARY AND OPENCL_LIBRARY)
  add_executable(matmul_bench matmul_bench.cpp)
  target_include_directories(matmul_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
  target_compile_definitions(matmul_bench PRIVATE HEADRACE_WITH_CLBLAST)
  target_link_libraries(matmul_bench PRIVATE headrace_options headrace::headrace ${CLBLAST_LIBRARY}
                                             ${OPENCL_LIBRARY})
endif()
