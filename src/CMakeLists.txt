include(runtime.cmake)
include(kernels.cmake)

# headrace::headrace: everything.
headrace_layer(graph)
headrace_layer(compiler)
headrace_layer(executor)
headrace_layer(io headrace_protozero libzip::zip)
headrace_layer(generation nlohmann_json::nlohmann_json)
headrace_library(headrace headrace GRAPH graph kernels compiler executor io generation)
target_link_libraries(headrace PUBLIC headrace_runtime)

# headrace::c: the C API. Its functions and structs only grow, so its file keeps one version number,
# and a program need not be linked again for a later release.
headrace_layer(c)
target_compile_definitions(headrace_c_layer PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
headrace_library(headrace_c c C c)
target_link_libraries(headrace_c PRIVATE headrace)
set_target_properties(headrace_c PROPERTIES VERSION 1 SOVERSION 1 INTERFACE_COMPILE_FEATURES c_std_99)
# The library's threads may still call back into it.
target_link_options(headrace_c PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)

# The first two in one static library, whose hidden symbols the tests and benchmarks of internals can reach. It
# is never installed, and no program may link it together with the others.
if(HEADRACE_BUILD_TESTS)
  add_library(headrace_whole STATIC)
  foreach(layer platform base driver trace runtime monitor execution graph kernels compiler executor io
          generation)
    target_link_libraries(headrace_whole PRIVATE headrace_${layer}_layer)
  endforeach()
  set_target_properties(headrace_whole PROPERTIES LINKER_LANGUAGE CXX)
  target_compile_definitions(headrace_whole INTERFACE $<$<PLATFORM_ID:Windows>:HEADRACE_NO_IMPORTS>)
  if(MSVC)
    # Its linker finds an import among the objects only if it has taken that object already.
    target_link_options(headrace_whole INTERFACE LINKER:/WHOLEARCHIVE:$<TARGET_FILE:headrace_whole>
                        LINKER:/IGNORE:4217 LINKER:/IGNORE:4286)
  endif()
endif()
