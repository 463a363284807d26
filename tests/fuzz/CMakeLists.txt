headrace_test(fuzz headrace::headrace)
target_compile_definitions(fuzz_test PRIVATE HEADRACE_FOUND_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/found")
headrace_python_test(fuzz seeds "${HEADRACE_TEST_ENVIRONMENT}" -m pytest test_seeds.py)

if(NOT TARGET ZLIB::ZLIB)
  return()
endif()
# Only the preset "fuzz" can link it. Elsewhere it is known, so that it is linted.
add_executable(fuzzer EXCLUDE_FROM_ALL engine/entry.cpp engine/mutate.cpp exercise.cpp)
target_link_libraries(fuzzer PRIVATE headrace_options headrace_test_support headrace::headrace headrace_protozero
                      ZLIB::ZLIB)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
