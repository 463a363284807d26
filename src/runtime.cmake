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

# Both libraries mark their exports with the macros of this one header.
include(GenerateExportHeader)
set(internal_macro "
/* Exported only because another part of Headrace calls it. It may change in any release. */
#define HEADRACE_INTERNAL HEADRACE_API
")
generate_export_header(headrace_runtime BASE_NAME HEADRACE EXPORT_MACRO_NAME HEADRACE_API
                       EXPORT_FILE_NAME ${PROJECT_BINARY_DIR}/include/headrace/export.hpp
                       CUSTOM_CONTENT_FROM_VARIABLE internal_macro)
