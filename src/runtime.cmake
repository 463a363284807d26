# headrace::runtime: devices, streams and memory, usable without the graph library.
option(HEADRACE_CUDA "Build the CUDA driver, if its headers are found" ON)
option(HEADRACE_OPENCL "Build the OpenCL driver, if its headers are found" ON)

# Only headers are needed: the libraries are loaded at run time, where they exist.
add_library(headrace_cuda_headers INTERFACE)
find_path(HEADRACE_CUDA_INCLUDE_DIR cudaTypedefs.h
          HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
set(cuda_version "")
if(HEADRACE_CUDA AND EXISTS ${HEADRACE_CUDA_INCLUDE_DIR}/nvrtc.h
   AND EXISTS ${HEADRACE_CUDA_INCLUDE_DIR}/cublasLt.h AND EXISTS ${HEADRACE_CUDA_INCLUDE_DIR}/nvtx3)
  file(STRINGS ${HEADRACE_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION ")
  string(REGEX MATCH "[0-9]+" cuda_version "${cuda_version}")
endif()
if(cuda_version GREATER_EQUAL 12000)
  set(HEADRACE_WITH_CUDA ON CACHE INTERNAL "")
  target_include_directories(headrace_cuda_headers SYSTEM INTERFACE ${HEADRACE_CUDA_INCLUDE_DIR})
  target_compile_definitions(headrace_cuda_headers INTERFACE HEADRACE_WITH_CUDA)
else()
  set(HEADRACE_WITH_CUDA OFF CACHE INTERNAL "")
  message(STATUS "Headrace: building without the CUDA driver, which needs the headers of CUDA 12")
endif()

add_library(headrace_opencl_headers INTERFACE)
find_path(HEADRACE_OPENCL_INCLUDE_DIR CL/cl.h HINTS ${HEADRACE_CUDA_INCLUDE_DIR})
if(HEADRACE_OPENCL AND (APPLE OR HEADRACE_OPENCL_INCLUDE_DIR))
  set(HEADRACE_WITH_OPENCL ON CACHE INTERNAL "")
  if(NOT APPLE)
    target_include_directories(headrace_opencl_headers SYSTEM INTERFACE ${HEADRACE_OPENCL_INCLUDE_DIR})
  endif()
  target_compile_definitions(headrace_opencl_headers INTERFACE HEADRACE_WITH_OPENCL)
else()
  set(HEADRACE_WITH_OPENCL OFF CACHE INTERNAL "")
  message(STATUS "Headrace: building without the OpenCL driver, which needs CL/cl.h")
endif()

headrace_layer(base)
headrace_layer(driver headrace_cuda_headers headrace_opencl_headers ${CMAKE_DL_LIBS})
headrace_layer(runtime)
headrace_layer(execution)
headrace_library(headrace_runtime runtime base driver runtime execution)
# Its threads are never joined, so its code must stay mapped.
target_link_options(headrace_runtime PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
