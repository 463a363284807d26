headrace_test(conformance headrace::runtime)
headrace_rerun(conformance opencl FILTER */opencl_0)
