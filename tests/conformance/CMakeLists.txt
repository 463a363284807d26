headrace_test(conformance headrace::runtime)
