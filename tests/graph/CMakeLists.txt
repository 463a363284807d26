headrace_test(graph headrace::headrace)
