# ONNX's own cases and random graphs, through the Python package.
if(NOT HEADRACE_BUILD_PYTHON)
  add_test(NAME onnx COMMAND ${CMAKE_COMMAND} -E echo "Skipped: only the release build has the Python package")
  set_tests_properties(onnx PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS onnx)
  return()
endif()

function(onnx_entry name environment)
  add_test(NAME onnx.${name} COMMAND ${HEADRACE_PYTHON} ${ARGN} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(onnx.${name} PROPERTIES TIMEOUT ${HEADRACE_TEST_TIMEOUT} LABELS onnx ENVIRONMENT
      "${environment};PYTHONPATH=${PROJECT_BINARY_DIR}/python;PYTHONPYCACHEPREFIX=${HEADRACE_TEST_CACHE}/python")
endfunction()

onnx_entry(node_cases "${HEADRACE_TEST_ENVIRONMENT}" node_cases.py)
onnx_entry(models "${HEADRACE_TEST_ENVIRONMENT}" -m pytest test_models.py)
onnx_entry(random_graphs "${HEADRACE_TEST_ENVIRONMENT}" random_graphs.py --count 2000)
onnx_entry(operator_table "${HEADRACE_TEST_ENVIRONMENT}" ${PROJECT_SOURCE_DIR}/scripts/list_operators.py --check)
if(DEFINED headrace_setup_opencl)
  onnx_entry(random_graphs.on_opencl "${headrace_setup_opencl}" random_graphs.py --count 15 --device opencl:0)
endif()
