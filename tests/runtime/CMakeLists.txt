headrace_test(runtime headrace::runtime)
