headrace_test(execution headrace::runtime)
