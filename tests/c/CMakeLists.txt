# The C API. Every function of symbols.txt is used, so one that disappears fails to link.
file(STRINGS symbols.txt symbols)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS symbols.txt)
list(TRANSFORM symbols REPLACE ".+" "EACH(\\0)\n")
string(JOIN "" symbols ${symbols})
file(CONFIGURE OUTPUT symbols.inc CONTENT "${symbols}")

headrace_test(c headrace::c headrace::headrace headrace_protozero)
target_sources(c_test PRIVATE ../io/model_writer.cpp)
target_include_directories(c_test PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(c_test PRIVATE HEADRACE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

set(on_device FILTER COnDevice.*)
headrace_rerun(c opencl ${on_device} ENVIRONMENT HEADRACE_TEST_DEVICE=opencl:0)
headrace_rerun(c harsh_stand_in ${on_device} ENVIRONMENT HEADRACE_TEST_DEVICE=cuda:0)
