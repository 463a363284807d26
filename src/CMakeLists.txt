include(runtime.cmake)
include(kernels.cmake)
