cmake_minimum_required(VERSION 3.25)
project(headrace VERSION 0.1.0 LANGUAGES CXX DESCRIPTION "An asynchronous compute runtime")

option(HEADRACE_BUILD_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(HEADRACE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)
set(HEADRACE_SANITIZE "" CACHE STRING "Sanitizers to build with, as given to -fsanitize=")

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(src)
add_subdirectory(cli)
include(cmake/install.cmake)
if(HEADRACE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
