headrace_test(graph headrace::headrace)
headrace_rerun(graph stand_in ENVIRONMENT HEADRACE_TEST_DEVICE=cuda:0 FILTER *Paths.*:GpuRuns.*)
