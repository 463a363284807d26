add_executable(group_bench group_bench.cpp)
target_include_directories(group_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(group_bench PRIVATE headrace_options headrace_whole)
