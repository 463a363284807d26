headrace_test(base headrace_whole hwy::hwy)
