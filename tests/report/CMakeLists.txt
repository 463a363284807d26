# The exports, in the programs that users open them with.
if(HEADRACE_SANITIZE)
  return()
endif()
add_executable(write_reports write_reports.cpp)
target_link_libraries(write_reports PRIVATE headrace_options headrace::headrace)
target_compile_options(write_reports PRIVATE ${HEADRACE_UNOPTIMIZED})
foreach(check page metrics)
  add_test(NAME report.${check}
           COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/check_${check}.py $<TARGET_FILE:write_reports>)
  set_tests_properties(report.${check} PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS report
                       SKIP_REGULAR_EXPRESSION "^Skipped" ENVIRONMENT "${HEADRACE_TEST_ENVIRONMENT}")
endforeach()
