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
headrace_layer(trace)
headrace_layer(runtime)
include(monitor.cmake)
headrace_layer(execution)
headrace_library(headrace_runtime runtime base driver trace runtime monitor execution)
# Its threads are never joined, so its code must stay mapped.
target_link_options(headrace_runtime PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:-z,nodelete>)
# What the graph library, the program and the Python extension use beyond the public API.
headrace_export(headrace_runtime
  Blob LentThread RecursiveMutex SpinLock Timer WaitInLine WorkPriority copy_yielding run_yielding yield_to_urgent_work
  allocate_ahead allocate_idle allocate_idle_pinned call_at check_writable cut_to
  device_of fail_formatted fail_on_file format_bytes format_seconds format_table host_address keep_with
  log_formatted monitor_time post_to_host printable region_of share_out submit_job worker_count wrap_host_memory
  write_atomically detail::Dispatcher detail::ProgressPoint detail::TensorState detail::UseOrder
  detail::generation detail::races detail::use_order_mutex driver::copy_blocking driver::cpu_device
  trace::make_label)
