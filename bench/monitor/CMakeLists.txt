add_executable(monitor_bench monitor_bench.cpp)
target_include_directories(monitor_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(monitor_bench PRIVATE headrace_options headrace::headrace)
