include(runtime.cmake)
