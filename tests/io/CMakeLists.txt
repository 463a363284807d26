headrace_test(io headrace::headrace headrace_protozero nlohmann_json::nlohmann_json)
target_compile_definitions(io_test PRIVATE HEADRACE_PROGRAM="$<TARGET_FILE:headrace_cli>"
                                           HEADRACE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(io_test headrace_cli)
