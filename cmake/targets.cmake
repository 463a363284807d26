# How every target of the project is compiled.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_HOST_WIN32 AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # With a base folder, a second checkout of the same sources hits the cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
                                  ${CCACHE_PROGRAM})
endif()

add_library(headrace_options INTERFACE)
target_include_directories(headrace_options INTERFACE ${PROJECT_SOURCE_DIR}/include
                                                      ${PROJECT_BINARY_DIR}/include
                                                      ${PROJECT_SOURCE_DIR}/src)
if(MSVC)
  # These are for conversions that GCC's -Wextra lets pass too, for its pragmas and attributes, and for
  # exported classes with members from the standard library.
  target_compile_options(headrace_options INTERFACE /W3 /wd4018 /wd4146 /wd4244 /wd4267 /wd4305 /wd4068 /wd5030
                         /wd4251 /wd4275
                         $<$<BOOL:${HEADRACE_WARNINGS_AS_ERRORS}>:/WX>)
  set(HEADRACE_UNOPTIMIZED /Od)
  # A debug build's run-time checks rule out /O2.
  set(HEADRACE_OPTIMIZED "")
else()
  # GCC 12 reports false -Wrestrict findings inside std::string, and takes a united source for a header.
  target_compile_options(headrace_options INTERFACE
    -Wall -Wextra -Wno-missing-field-initializers -fno-math-errno
    $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-subobject-linkage>"
    $<$<BOOL:${HEADRACE_WARNINGS_AS_ERRORS}>:-Werror>)
  set(HEADRACE_UNOPTIMIZED -O0)
  set(HEADRACE_OPTIMIZED -O2)
endif()
if(WIN32)
  include(${CMAKE_CURRENT_LIST_DIR}/windows.cmake)
endif()
target_link_libraries(headrace_options INTERFACE fmt::fmt Threads::Threads)
if(HEADRACE_SANITIZE)
  target_compile_options(headrace_options INTERFACE -fsanitize=${HEADRACE_SANITIZE}
                         -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # These are a quarter of the build's time, and AddressSanitizer finds most of what they would.
  target_compile_options(headrace_options INTERFACE -fno-sanitize=null,object-size,vptr)
  target_compile_definitions(headrace_options INTERFACE HEADRACE_SANITIZED)
  target_link_options(headrace_options INTERFACE -fsanitize=${HEADRACE_SANITIZE})
endif()

# headrace_unite(TARGET): compiles the sources of each of its folders together. Most of a file's time
# goes to the headers and templates that its neighbours use too, so a cold build is several times
# faster. The price is that their private names must differ.
function(headrace_unite target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${HEADRACE_UNITY_BUILD} UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  # Highway includes each of those files again, for each instruction set.
  list(FILTER sources EXCLUDE REGEX "/simd/|/multiply_adds.cpp$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP "${name}")
  endforeach()
endfunction()

# headrace_layer(NAME [libraries] [SOURCES files]): the object library headrace_NAME_layer, from all of
# src/NAME unless the files are given.
function(headrace_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" SOURCES)
  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  endif()
  add_library(headrace_${name}_layer OBJECT ${arg_SOURCES})
  target_link_libraries(headrace_${name}_layer PUBLIC headrace_options ${arg_UNPARSED_ARGUMENTS})
  set_target_properties(headrace_${name}_layer PROPERTIES CXX_VISIBILITY_PRESET hidden)
  headrace_unite(headrace_${name}_layer)
endfunction()

# headrace_library(TARGET EXPORTED_NAME PART layers): a shared library made of the given layers. It
# exports only what is marked with the macros of its PART: RUNTIME or GRAPH in export.hpp, or C.
function(headrace_library target exported_name part)
  add_library(${target} SHARED)
  add_library(headrace::${exported_name} ALIAS ${target})
  foreach(layer ${ARGN})
    target_link_libraries(${target} PRIVATE headrace_${layer}_layer)
    # The same objects go into headrace_whole, where MinGW's linker could not find an import. It
    # imports by itself what is not marked.
    target_compile_definitions(headrace_${layer}_layer PRIVATE $<$<PLATFORM_ID:Windows>:HEADRACE_BUILDING_${part}>
                               $<$<BOOL:${MINGW}>:HEADRACE_NO_IMPORTS>)
  endforeach()
  # Exported classes have members and bases from the standard library.
  target_compile_options(${target} INTERFACE "$<$<CXX_COMPILER_ID:MSVC>:/wd4251;/wd4275>")
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_link_libraries(${target} PUBLIC Threads::Threads)
  if(LINUX)
    set(script ${PROJECT_SOURCE_DIR}/cmake/exports.map)
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
    target_link_options(${target} PRIVATE LINKER:-Bsymbolic-functions LINKER:--version-script=${script})
    # Clang leaves a sanitizer's functions to the program.
    if(NOT HEADRACE_SANITIZE)
      target_link_options(${target} PRIVATE LINKER:-z,defs)
    endif()
  endif()
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                              $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
                                              $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${exported_name}
                        VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()
