headrace_test(base headrace::runtime)
