# Each example checks its own result, and is run as a test.
function(example_test name)
  add_test(NAME example.${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(example.${name} PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS examples
                       ENVIRONMENT "HEADRACE_CHECK=races;${HEADRACE_TEST_ENVIRONMENT}")
endfunction()

foreach(example double_buffering producer_consumer dependent_jobs device_group train_digits camera_loop)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE headrace_options headrace::runtime)
  target_compile_options(${example} PRIVATE ${HEADRACE_UNOPTIMIZED})
  example_test(${example} ${example})
endforeach()
foreach(example device_group train_digits camera_loop)
  target_link_libraries(${example} PRIVATE headrace::headrace)
endforeach()
# It takes minutes under a sanitizer. Started last, it would leave the other cores idle.
set_tests_properties(example.train_digits PROPERTIES COST 1000)

# The guide's kernel has a source for each of these too.
foreach(pair opencl:opencl stand_in:cuda)
  string(REGEX MATCH "(.*):(.*)" pair ${pair})
  set(setup ${CMAKE_MATCH_1})
  if(DEFINED headrace_setup_${setup})
    example_test(camera_loop.on_${setup} camera_loop ${CMAKE_MATCH_2}:0)
    set_tests_properties(example.camera_loop.on_${setup} PROPERTIES ENVIRONMENT "${headrace_setup_${setup}}")
  endif()
endforeach()

# This also holds the C headers to C99, and their structs to having no padding, in which a later
# release could not tell a new member from garbage. scripts/check-languages runs the other languages.
add_executable(digits_in_c languages/digits.c)
set_target_properties(digits_in_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
target_link_libraries(digits_in_c PRIVATE headrace::c)
if(NOT MSVC)
  target_compile_options(digits_in_c PRIVATE -Wall -Wextra -Wno-missing-field-initializers -pedantic-errors
                         -Werror=padded $<$<BOOL:${HEADRACE_WARNINGS_AS_ERRORS}>:-Werror>)
endif()
if(HEADRACE_SANITIZE)
  target_compile_options(digits_in_c PRIVATE -fsanitize=${HEADRACE_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(digits_in_c PRIVATE -fsanitize=${HEADRACE_SANITIZE})
endif()
example_test(digits_in_c digits_in_c)
# A sanitizer's report, or an error, would follow or replace that line.
set_tests_properties(example.digits_in_c PROPERTIES PASS_REGULAR_EXPRESSION "^The first digit is a 1\r?\n$")
