headrace_test(base headrace_whole)
