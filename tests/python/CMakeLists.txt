# The Python package. Each file is one entry, and test_gpu.py is one for each kind of GPU.
file(GLOB files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
list(REMOVE_ITEM files test_gpu.py)
foreach(file ${files})
  string(REGEX REPLACE "^test_|\\.py$" "" name ${file})
  headrace_python_test(python ${name} "${HEADRACE_TEST_ENVIRONMENT}" -m pytest ${file})
endforeach()
headrace_python_test(python gpu.on_opencl "${headrace_setup_opencl};HEADRACE_TEST_DEVICE=opencl:0" -m pytest test_gpu.py)
headrace_python_test(python gpu.on_stand_in "${headrace_setup_stand_in};HEADRACE_TEST_DEVICE=cuda:0" -m pytest test_gpu.py)
