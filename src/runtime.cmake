# headrace::runtime: devices, streams and memory, usable without the graph library.
option(HEADRACE_CUDA "Build the CUDA driver, if its headers are found" ON)
option(HEADRACE_OPENCL "Build the OpenCL driver, if its headers are found" ON)

# Only headers are needed: the libraries are loaded at run time, where they exist.
add_library(headrace_cuda_headers INTERFACE)
include(${PROJECT_SOURCE_DIR}/cmake/cuda_headers.cmake)
headrace_find_cuda_headers(cuda_folders)
if(cuda_folders)
  list(GET cuda_folders 0 cuda_folder)
  set(HEADRACE_CUDA_INCLUDE_DIR ${cuda_folder} CACHE PATH "The folder that holds cuda.h" FORCE)
endif()
if(HEADRACE_CUDA AND cuda_folders)
  set(HEADRACE_WITH_CUDA ON CACHE INTERNAL "")
  target_include_directories(headrace_cuda_headers SYSTEM INTERFACE ${cuda_folders})
  target_compile_definitions(headrace_cuda_headers INTERFACE HEADRACE_WITH_CUDA)
else()
  set(HEADRACE_WITH_CUDA OFF CACHE INTERNAL "")
  if(HEADRACE_CUDA AND cuda_folders_MISSING)
    message(WARNING "Headrace: building without the CUDA driver, since there is no ${cuda_folders_MISSING}")
  elseif(HEADRACE_CUDA AND EXISTS /proc/driver/nvidia)
    message(WARNING "Headrace: this machine has NVIDIA's driver, but the build has no CUDA driver. Install "
                    "the headers of CUDA 12 or later, and set CUDA_HOME to their folder")
  else()
    message(STATUS "Headrace: building without the CUDA driver, which needs the headers of CUDA 12")
  endif()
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
  AtomicFile Blob RecursiveMutex SpinLock Timer WaitInLine WorkPriority copy_yielding run_yielding
  yield_to_urgent_work allocate_ahead allocate_idle allocate_idle_pinned call_at check_writable cut_to
  device_of fail_formatted fail_on_file format_bytes format_seconds format_table host_address keep_with
  log_formatted monitor_time post_to_host printable record_refusal region_of share_out submit_job worker_count
  wrap_host_memory write_atomically detail::Dispatcher detail::ProgressPoint detail::TensorState detail::UseOrder
  detail::generation detail::observe_event detail::races detail::use_order_mutex driver::copy_blocking driver::cpu_device
  driver::KernelCache driver::cuda::add_toolkit_roots driver::likely_device_kind driver::objection_to_graphs
  driver::unmet_graph_needs driver::usable_gpus trace::make_label)
