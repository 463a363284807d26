headrace_test(fuzz headrace::headrace)
target_compile_definitions(fuzz_test PRIVATE HEADRACE_FOUND_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/found")

if(NOT TARGET ZLIB::ZLIB)
  return()
endif()
# Only the preset "fuzz" can link it. Elsewhere it is known, so that it is linted.
add_executable(fuzzer EXCLUDE_FROM_ALL engine/entry.cpp engine/mutate.cpp exercise.cpp)
target_include_directories(fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fuzzer PRIVATE headrace_options headrace::headrace headrace_protozero ZLIB::ZLIB)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
