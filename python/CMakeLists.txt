# The Python package. In the build tree it is importable from the folder python/.
if(NOT Python_EXECUTABLE)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/python-env test OUTPUT_VARIABLE environment
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
               ${PROJECT_SOURCE_DIR}/scripts/requirements-test.txt)
  set(Python_EXECUTABLE ${environment}/bin/python)
endif()
set(HEADRACE_PYTHON ${Python_EXECUTABLE} PARENT_SCOPE)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(TO_CMAKE_PATH "${nanobind_ROOT}" nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# The stable ABI applies to wheels for Python 3.12 and later.
nanobind_add_module(headrace_python STABLE_ABI NB_SUPPRESS_WARNINGS NOMINSIZE NB_DOMAIN headrace ${sources})
headrace_unite(headrace_python)
target_link_libraries(headrace_python PRIVATE headrace::headrace headrace_options)
# Its target would also link one version of Python on Windows.
target_include_directories(headrace_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
target_compile_definitions(headrace_python PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
# Bindings are slow to optimise, and gain little from it.
target_compile_options(headrace_python PRIVATE $<$<NOT:$<BOOL:${MSVC}>>:-O1>)
set(package ${CMAKE_CURRENT_BINARY_DIR}/headrace)
set_target_properties(headrace_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})

if(SKBUILD)
  include(wheel.cmake)
  return()
endif()

file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/headrace
     headrace/*.py headrace/*.pyi headrace/py.typed headrace/METADATA)
foreach(module ${modules})
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/headrace/${module} ${package}/${module} SYMBOLIC)
endforeach()
file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
