cmake_minimum_required(VERSION 3.16)
project(consumer LANGUAGES CXX)

find_package(headrace 0.1 REQUIRED)
add_executable(example ${EXAMPLE})
target_compile_options(example PRIVATE -Wall -Wextra -Werror)
target_link_libraries(example PRIVATE headrace::headrace)
