if(HEADRACE_WITH_CUDA)
  headrace_test(cuda headrace_whole headrace_cuda_headers)
  target_compile_definitions(cuda_test PRIVATE
    HEADRACE_CUDA_STUB="${HEADRACE_CUDA_INCLUDE_DIR}/../lib64/stubs/libcuda.so")
  headrace_rerun(cuda stand_in FILTER -CudaLoading.*:Nvrtc.*)
  headrace_rerun(cuda harsh_stand_in FILTER Cuda.*:CudaDeathTest.*:CudaOnStandIn*)
endif()
