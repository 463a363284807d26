include(runtime.cmake)
include(kernels.cmake)

# headrace::headrace: everything.
headrace_layer(graph)
headrace_layer(compiler)
headrace_layer(io headrace_protozero ZLIB::ZLIB)
headrace_library(headrace headrace graph kernels compiler io)
target_link_libraries(headrace PUBLIC headrace_runtime)
