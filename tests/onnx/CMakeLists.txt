# ONNX's own cases and random graphs, through the Python package.
headrace_python_test(onnx node_cases "${HEADRACE_TEST_ENVIRONMENT}" node_cases.py)
headrace_python_test(onnx models "${HEADRACE_TEST_ENVIRONMENT}" -m pytest test_models.py)
headrace_python_test(onnx random_graphs "${HEADRACE_TEST_ENVIRONMENT}" random_graphs.py --count 2000)
headrace_python_test(onnx operator_table "${HEADRACE_TEST_ENVIRONMENT}" ${PROJECT_SOURCE_DIR}/scripts/list_operators.py --check)
if(DEFINED headrace_setup_opencl)
  headrace_python_test(onnx random_graphs.on_opencl "${headrace_setup_opencl}" random_graphs.py --count 15 --device opencl:0)
endif()
