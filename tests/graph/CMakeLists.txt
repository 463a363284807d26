headrace_test(graph headrace::headrace)

set(on_opencl ENVIRONMENT HEADRACE_TEST_DEVICE=opencl:0)
set(on_cuda ENVIRONMENT HEADRACE_TEST_DEVICE=cuda:0)
set(runs ControlFlow.*:Runs.*:Variables.*:Executables.*:GpuRuns.*:MemoryTurns.*)
headrace_rerun(graph harsh_stand_in ${on_cuda} FILTER ${runs}:CudaPaths.*:StandInPaths.*:Tuning*)
# The other tests differ only in their kernels, which are slow to compile and not sanitized.
if(HEADRACE_SANITIZE)
  headrace_rerun(graph opencl ${on_opencl} FILTER ${runs})
else()
  headrace_rerun(graph opencl ${on_opencl} FILTER -*Paths.*:Gradients.Of* SHARDS 4)
  headrace_rerun(graph every_driver ${on_cuda} FILTER *EveryOtherGpu)
  headrace_rerun(graph stand_in ${on_cuda} FILTER -Gradients.Of* SHARDS 2)
endif()
