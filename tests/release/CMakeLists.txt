# The examples and the manual's programs of the last release, taken from git, must still build and
# run. tests/io has a file of variables that it saved.
set(release afddda1)
set(old ${CMAKE_CURRENT_BINARY_DIR}/${release})
if(HEADRACE_SANITIZE OR CMAKE_CROSSCOMPILING)
  return()
endif()
if(NOT EXISTS ${old})
  execute_process(COMMAND git archive --output ${old}.tar ${release} README.md demo docs examples
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} RESULT_VARIABLE failed ERROR_QUIET)
  if(failed)
    add_test(NAME release.programs COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this checkout lacks commit ${release}")
    set_tests_properties(release.programs PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS release)
    return()
  endif()
  file(ARCHIVE_EXTRACT INPUT ${old}.tar DESTINATION ${old})
  file(COPY_FILE ${old}/demo/digits.onnx ${old}/model.onnx)
endif()

function(released_program name)
  add_executable(released_${name} ${ARGN})
  target_link_libraries(released_${name} PRIVATE headrace::headrace)
  target_compile_options(released_${name} PRIVATE ${HEADRACE_UNOPTIMIZED})
  add_test(NAME release.${name} COMMAND released_${name} WORKING_DIRECTORY ${old})
  set_tests_properties(release.${name} PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS release
                       ENVIRONMENT "${HEADRACE_TEST_ENVIRONMENT}")
endfunction()

# Each example checks its own result.
file(GLOB examples ${old}/examples/*.cpp)
foreach(example ${examples})
  cmake_path(GET example STEM name)
  released_program(${name} ${example})
endforeach()

file(READ ${old}/README.md readme)
string(REGEX MATCH "```cpp\n([^`]*)```" readme "${readme}")
file(CONFIGURE OUTPUT readme.cpp CONTENT "${CMAKE_MATCH_1}" @ONLY)
released_program(readme ${CMAKE_CURRENT_BINARY_DIR}/readme.cpp)
set_tests_properties(release.readme PROPERTIES PASS_REGULAR_EXPRESSION "The first digit is a 1")

file(GLOB pages ${old}/docs/*.md)
headrace_gather_manual(${pages})
released_program(manual ${CMAKE_CURRENT_BINARY_DIR}/manual.cpp ../docs/run_examples.cpp)

headrace_python_test(release python "${HEADRACE_TEST_ENVIRONMENT};HEADRACE_RELEASE=${old}" -m pytest)
