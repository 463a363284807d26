# The manual's C++ must build and run, and its links must lead somewhere. Its Python is run by
# tests/python/test_package.py, and the README's C++ by tests/project.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
headrace_gather_manual(${pages})
add_executable(manual ${CMAKE_CURRENT_BINARY_DIR}/manual.cpp run_examples.cpp)
target_link_libraries(manual PRIVATE headrace_options headrace::headrace)
target_compile_options(manual PRIVATE ${HEADRACE_UNOPTIMIZED})

file(COPY ${PROJECT_SOURCE_DIR}/demo DESTINATION .)
configure_file(${PROJECT_SOURCE_DIR}/demo/digits.onnx model.onnx COPYONLY)
add_test(NAME Manual.ExamplesRun COMMAND manual)
add_test(NAME Manual.LinksAndExcerptsAreRight
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_pages.py ${PROJECT_SOURCE_DIR})
set_tests_properties(Manual.ExamplesRun Manual.LinksAndExcerptsAreRight PROPERTIES
                     TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS docs ENVIRONMENT "${HEADRACE_TEST_ENVIRONMENT}")
