if(HEADRACE_WITH_OPENCL)
  headrace_test_program(opencl headrace_whole headrace_opencl_headers)
  headrace_rerun(opencl opencl)
  # It takes milliseconds over each launch.
  headrace_rerun(opencl oclgrind FILTER OpenclKernel.*-*Many*:*More*)
endif()
