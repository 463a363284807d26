include(runtime.cmake)
include(kernels.cmake)

# headrace::headrace: everything.
headrace_layer(graph)
headrace_layer(compiler)
headrace_layer(executor)
headrace_layer(io headrace_protozero libzip::zip)
headrace_library(headrace headrace graph kernels compiler executor io)
target_link_libraries(headrace PUBLIC headrace_runtime)
# What the program and the Python extension use beyond the public API.
headrace_export(headrace detail::GraphState detail::ShapeChecker io::TensorSource)

# Both in one library that hides nothing, for the tests and benchmarks of internals. It is never
# installed, and no program may link it together with the others.
if(HEADRACE_BUILD_TESTS)
  headrace_library(headrace_whole whole base driver trace runtime monitor execution graph kernels compiler executor io)
  target_link_options(headrace_whole PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
endif()
