# A peer that is not installed is left out of the comparison, and the benchmark says so.
add_executable(streams_bench streams_bench.cpp)
target_include_directories(streams_bench PRIVATE ${PROJECT_SOURCE_DIR}/bench)
target_link_libraries(streams_bench PRIVATE headrace_options headrace_whole ${CMAKE_DL_LIBS})

find_package(TBB QUIET)
if(TBB_FOUND)
  target_link_libraries(streams_bench PRIVATE TBB::tbb)
  target_compile_definitions(streams_bench PRIVATE HEADRACE_WITH_TBB)
endif()

find_path(TASKFLOW_INCLUDE_DIR taskflow/taskflow.hpp)
if(TASKFLOW_INCLUDE_DIR)
  target_include_directories(streams_bench SYSTEM PRIVATE ${TASKFLOW_INCLUDE_DIR})
  target_compile_definitions(streams_bench PRIVATE HEADRACE_WITH_TASKFLOW)
endif()
