headrace_test(runtime headrace_whole)
