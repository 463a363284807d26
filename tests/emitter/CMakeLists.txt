# It needs NVRTC but no GPU, and runs none of our kernels, so the sanitizers would add nothing.
if(HEADRACE_WITH_CUDA AND NOT HEADRACE_SANITIZE)
  headrace_test(emitter headrace_whole)
  target_compile_definitions(emitter_test PRIVATE HEADRACE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
endif()
