# Each folder with a CMakeLists.txt is one benchmark. None is part of the default build.
file(GLOB benchmarks CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(benchmark ${benchmarks})
  cmake_path(GET benchmark PARENT_PATH folder)
  add_subdirectory(${folder} EXCLUDE_FROM_ALL)
endforeach()
