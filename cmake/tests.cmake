# How tests are built, and on which devices they run.
include(GoogleTest)
find_package(Python3 COMPONENTS Interpreter REQUIRED)

set(HEADRACE_TEST_TIMEOUT 240)
if(HEADRACE_SANITIZE)
  set(HEADRACE_TEST_TIMEOUT 900)
endif()

# No test writes to the user's home. OpenCL is hidden unless a test asks for it below, because
# starting it in each of several hundred processes would take longer than the tests do.
set(HEADRACE_TEST_CACHE ${PROJECT_BINARY_DIR}/test-cache)
file(MAKE_DIRECTORY ${HEADRACE_TEST_CACHE}/no-opencl)
set(headrace_common_environment
    HEADRACE_CACHE_DIR=${HEADRACE_TEST_CACHE}
    # Tuning builds every candidate, which is slow. The kernel suite runs each, and a few tests tune.
    HEADRACE_TUNING=off
    HEADRACE_KERNEL_CACHE=off POCL_CACHE_DIR=${HEADRACE_TEST_CACHE}/pocl
    CUDA_CACHE_PATH=${HEADRACE_TEST_CACHE}/cuda
    # It would otherwise sleep for a second at the exit of each test that has started a thread.
    TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/tsan.supp:atexit_sleep_ms=0
    LSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/tests/support/lsan.supp:print_suppressions=0
    # Its guess at the thread-local storage of a library opened by dlopen can crash the leak check.
    ASAN_OPTIONS=intercept_tls_get_addr=0)
set(HEADRACE_TEST_ENVIRONMENT ${headrace_common_environment}
    OCL_ICD_VENDORS=${HEADRACE_TEST_CACHE}/no-opencl)

# The setups of headrace_rerun. Each is an environment, and is left undefined if it cannot be had.
if(HEADRACE_WITH_OPENCL)
  # The machine's OpenCL, with two PoCL devices that have the work-group limit of Apple Silicon.
  set(headrace_setup_opencl ${headrace_common_environment} "POCL_DEVICES=pthread pthread"
      POCL_MAX_WORK_GROUP_SIZE=256)
  find_library(HEADRACE_OCLGRIND oclgrind-rt-icd PATH_SUFFIXES oclgrind)
  if(HEADRACE_OCLGRIND AND NOT HEADRACE_SANITIZE)
    set(headrace_setup_oclgrind ${headrace_common_environment} OCL_ICD_VENDORS=${HEADRACE_OCLGRIND}
        OCLGRIND_DATA_RACES=1 OCLGRIND_MAX_WGSIZE=256 OCLGRIND_LOCAL_MEM_SIZE=32768
        OCLGRIND_GLOBAL_MEM_SIZE=1073741824)
  endif()
endif()
# CUDA and Metal are the stand-ins of tests/stand_in, which are written for GCC on x86-64 Linux.
set(HEADRACE_STAND_IN_FOLDER ${PROJECT_BINARY_DIR}/stand-in)
set(HEADRACE_METAL_STAND_IN_FOLDER ${PROJECT_BINARY_DIR}/stand-in-metal)
if(LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(headrace_setup_metal_stand_in ${HEADRACE_TEST_ENVIRONMENT}
      LD_LIBRARY_PATH=${HEADRACE_METAL_STAND_IN_FOLDER})
endif()
if(DEFINED headrace_setup_metal_stand_in AND HEADRACE_WITH_CUDA
   AND EXISTS ${HEADRACE_CUDA_INCLUDE_DIR}/cublasLt.h)
  set(headrace_setup_stand_in ${HEADRACE_TEST_ENVIRONMENT} LD_LIBRARY_PATH=${HEADRACE_STAND_IN_FOLDER})
  set(headrace_setup_harsh_stand_in ${headrace_setup_stand_in} HEADRACE_STAND_IN=harsh)
  if(HEADRACE_WITH_OPENCL)
    set(headrace_setup_every_driver ${headrace_setup_opencl}
        LD_LIBRARY_PATH=${HEADRACE_STAND_IN_FOLDER}:${HEADRACE_METAL_STAND_IN_FOLDER})
  endif()
endif()
# Oclgrind only prints what it finds.
set(headrace_findings_oclgrind "Invalid (read|write)|data race|divergence detected|Unaligned|OCLGRIND FATAL")

add_library(headrace_test_support STATIC ${PROJECT_SOURCE_DIR}/tests/support/system_$<IF:$<PLATFORM_ID:Windows>,windows,posix>.cpp)
target_include_directories(headrace_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(headrace_test_support PRIVATE headrace_options)

# headrace_test_program(NAME [libraries]): the GoogleTest program NAME_test, from the calling
# folder's sources.
function(headrace_test_program name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  headrace_unite(${name}_test)
  target_link_libraries(${name}_test PRIVATE headrace_options headrace_test_support GTest::gmock GTest::gtest_main
                        ${ARGN})
  # Optimising test bodies costs more time than running them does.
  target_compile_options(${name}_test PRIVATE ${HEADRACE_UNOPTIMIZED})
endfunction()

# headrace_test(NAME [libraries] [PROPERTIES ...]): that program, with a ctest entry for each of its
# tests.
function(headrace_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" PROPERTIES)
  headrace_test_program(${name} ${arg_UNPARSED_ARGUMENTS})
  # An emulator is the one way to set the environment for listing the tests, too.
  set_target_properties(${name}_test PROPERTIES CROSSCOMPILING_EMULATOR
                        "${CMAKE_COMMAND};-E;env;${HEADRACE_TEST_ENVIRONMENT}")
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS ${name} ${arg_PROPERTIES})
endfunction()

# headrace_rerun(NAME SETUP [FILTER pattern] [SHARDS count] [AS entry] [ENVIRONMENT A=b...])
# Runs NAME_test under a setup, as `count` ctest entries that are labelled with both names. An entry
# is skipped, and says why, if the setup cannot be had or the filter finds no test on this machine.
function(headrace_rerun name setup)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "FILTER;SHARDS;AS" ENVIRONMENT)
  set(entry ${name}.on_${setup})
  if(arg_AS)
    set(entry ${name}.${arg_AS})
  endif()
  if(NOT DEFINED headrace_setup_${setup})
    add_test(NAME ${entry} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: this build has no ${setup}")
    set_tests_properties(${entry} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS "${name};${setup}")
    return()
  endif()
  if(headrace_setup_${setup} MATCHES LD_LIBRARY_PATH)
    add_dependencies(${name}_test stand_in)
  endif()
  if(NOT arg_FILTER)
    set(arg_FILTER *)
  endif()
  if(NOT arg_SHARDS)
    set(arg_SHARDS 1)
  endif()
  math(EXPR last "${arg_SHARDS} - 1")
  foreach(index RANGE ${last})
    set(test ${entry})
    set(environment ${headrace_setup_${setup}} ${arg_ENVIRONMENT})
    if(last GREATER 0)
      string(APPEND test .${index})
      list(APPEND environment GTEST_TOTAL_SHARDS=${arg_SHARDS} GTEST_SHARD_INDEX=${index})
    endif()
    add_test(NAME ${test} COMMAND $<TARGET_FILE:${name}_test> --gtest_filter=${arg_FILTER})
    set_tests_properties(${test} PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS "${name};${setup}"
                         ENVIRONMENT "${environment}" SKIP_REGULAR_EXPRESSION "Running 0 tests")
    if(DEFINED headrace_findings_${setup})
      set_tests_properties(${test} PROPERTIES FAIL_REGULAR_EXPRESSION ${headrace_findings_${setup}})
    endif()
  endforeach()
endfunction()

# headrace_gather_manual(pages...): writes their C++ examples into the calling folder's manual.cpp.
function(headrace_gather_manual)
  set(script ${PROJECT_SOURCE_DIR}/tests/docs/gather_examples.py)
  add_custom_command(OUTPUT manual.cpp DEPENDS ${script} ${ARGN}
                     COMMAND Python3::Interpreter ${script} manual.cpp ${ARGN})
  if(NOT MSVC)
    # A source's options come last, and with Clang a later -Wextra would undo these.
    set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/manual.cpp PROPERTIES
                                COMPILE_OPTIONS "-Wno-unused;-Wno-unused-parameter")
  endif()
endfunction()

# headrace_python_test(SUITE NAME "A=b;..." arguments): the entry SUITE.NAME, which runs Python in the
# calling folder with the package on its path.
function(headrace_python_test suite name environment)
  if(NOT HEADRACE_BUILD_PYTHON)
    add_test(NAME ${suite}.${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: only the release build has the Python package")
    set_tests_properties(${suite}.${name} PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS ${suite})
    return()
  endif()
  add_test(NAME ${suite}.${name} COMMAND ${HEADRACE_PYTHON} ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  list(APPEND environment PYTHONPATH=${PROJECT_BINARY_DIR}/python
       PYTHONPYCACHEPREFIX=${HEADRACE_TEST_CACHE}/python PYTHONDONTWRITEBYTECODE=)
  # pytest succeeds when it skips every test. Its last line then counts nothing else.
  set_tests_properties(${suite}.${name} PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS ${suite}
                       ENVIRONMENT "${environment}" SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endfunction()
