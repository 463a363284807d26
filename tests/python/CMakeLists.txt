# The Python package. Each file is one entry, and test_gpu.py is one for each kind of GPU.
if(NOT HEADRACE_BUILD_PYTHON)
  add_test(NAME python COMMAND ${CMAKE_COMMAND} -E echo "Skipped: only the release build has the Python package")
  set_tests_properties(python PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS python)
  return()
endif()

# pytest_entry(NAME FILE environment...)
function(pytest_entry name file)
  add_test(NAME python.${name} COMMAND ${HEADRACE_PYTHON} -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/${file})
  set(environment ${ARGN} PYTHONPATH=${PROJECT_BINARY_DIR}/python
      PYTHONPYCACHEPREFIX=${HEADRACE_TEST_CACHE}/python PYTHONDONTWRITEBYTECODE=)
  set_tests_properties(python.${name} PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS python
                       ENVIRONMENT "${environment}")
endfunction()

file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(REMOVE_ITEM files test_gpu.py)
foreach(file ${files})
  string(REGEX REPLACE "^test_|\\.py$" "" name ${file})
  pytest_entry(${name} ${file} ${HEADRACE_TEST_ENVIRONMENT})
endforeach()
pytest_entry(gpu.on_opencl test_gpu.py ${headrace_setup_opencl} HEADRACE_TEST_DEVICE=opencl:0)
pytest_entry(gpu.on_stand_in test_gpu.py ${headrace_setup_stand_in} HEADRACE_TEST_DEVICE=cuda:0)
