if(HEADRACE_WITH_CUDA)
  headrace_test(cuda headrace_whole headrace_cuda_headers)
  target_compile_definitions(cuda_test PRIVATE
    HEADRACE_CUDA_STUB="${HEADRACE_CUDA_INCLUDE_DIR}/../lib64/stubs/libcuda.so")
  # Only to check Headrace's own declarations against.
  file(GLOB wheels $ENV{VIRTUAL_ENV}/lib/python3*/site-packages/nvidia/cudnn/include)
  find_path(HEADRACE_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${HEADRACE_CUDA_INCLUDE_DIR} ${wheels})
  if(HEADRACE_CUDNN_INCLUDE_DIR AND EXISTS ${HEADRACE_CUDNN_INCLUDE_DIR}/cudnn_graph.h)
    target_include_directories(cuda_test SYSTEM PRIVATE ${HEADRACE_CUDNN_INCLUDE_DIR})
    target_compile_definitions(cuda_test PRIVATE HEADRACE_WITH_CUDNN_HEADERS)
  endif()
  headrace_rerun(cuda stand_in FILTER -CudaLoading.*:Nvrtc.*)
  headrace_rerun(cuda harsh_stand_in FILTER Cuda.*:CudaDeathTest.*:CudaOnStandIn*)
endif()
