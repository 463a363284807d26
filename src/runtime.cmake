# headrace::runtime: devices, streams and memory, usable without the graph library.
headrace_layer(base)
headrace_library(headrace_runtime runtime base)
