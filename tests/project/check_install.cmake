# Installs the build, moves it, and builds and runs the README's example and the one in C against
# it, with CMake and with pkg-config.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${SOURCE} OUTPUT_VARIABLE output
                  ECHO_OUTPUT_VARIABLE COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

file(REMOVE_RECURSE ${SCRATCH})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${SCRATCH}/first)
file(RENAME ${SCRATCH}/first ${SCRATCH}/prefix)
run(${SCRATCH}/prefix/bin/headrace inspect demo/digits.onnx)

file(READ ${SOURCE}/README.md readme)
if(NOT readme MATCHES "```cpp\n([^`]*)```")
  message(FATAL_ERROR "The README has no C++ example")
endif()
file(WRITE ${SCRATCH}/example.cpp "${CMAKE_MATCH_1}")
run(${CMAKE_COMMAND} -S ${SOURCE}/tests/project/consumer -B ${SCRATCH}/build -G Ninja
    -DCMAKE_CXX_COMPILER=${COMPILER} -DCMAKE_PREFIX_PATH=${SCRATCH}/prefix -DEXAMPLE=${SCRATCH}/example.cpp)
run(${CMAKE_COMMAND} --build ${SCRATCH}/build)

file(GLOB_RECURSE description ${SCRATCH}/prefix/*/headrace.pc)
run(pkg-config --cflags --libs ${description})
separate_arguments(flags UNIX_COMMAND "${output}")
cmake_path(GET description PARENT_PATH folder)
run(${COMPILER} -std=c++20 ${SCRATCH}/example.cpp ${flags} -Wl,-rpath,${folder}/.. -o ${SCRATCH}/example)

set(in_c ${SOURCE}/examples/languages/digits.c)
run(${CMAKE_COMMAND} -S ${SOURCE}/tests/project/consumer -B ${SCRATCH}/build-c -G Ninja -DLANGUAGE=C
    -DCMAKE_C_COMPILER=${C_COMPILER} -DCMAKE_PREFIX_PATH=${SCRATCH}/prefix -DEXAMPLE=${in_c})
run(${CMAKE_COMMAND} --build ${SCRATCH}/build-c)
run(pkg-config --cflags --libs ${folder}/headrace-c.pc)
separate_arguments(flags UNIX_COMMAND "${output}")
run(${C_COMPILER} -std=c99 ${in_c} ${flags} -Wl,-rpath,${folder}/.. -o ${SCRATCH}/example-c)

foreach(example build/example example build-c/example example-c)
  run(${SCRATCH}/${example})
  if(NOT output STREQUAL "The first digit is a 1\n")
    message(FATAL_ERROR "${example} printed: ${output}")
  endif()
endforeach()
