# headrace::runtime: devices, streams and memory, usable without the graph library.
headrace_layer(base)
headrace_layer(driver ${CMAKE_DL_LIBS})
headrace_layer(runtime)
headrace_library(headrace_runtime runtime base driver runtime)
# Its threads are never joined, so its code must stay mapped.
target_link_options(headrace_runtime PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
