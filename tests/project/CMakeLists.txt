# Checks of the project as a whole.
add_test(NAME Project.FoldersIncludeOnlyFromThoseAboveThem
         COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.py ${PROJECT_SOURCE_DIR})
set_tests_properties(Project.FoldersIncludeOnlyFromThoseAboveThem PROPERTIES TIMEOUT 60 LABELS project)

add_test(NAME Project.FindsCudaHeadersAsEachInstallerLaysThemOut
         COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/cuda
                 -P ${CMAKE_CURRENT_SOURCE_DIR}/check_cuda_headers.cmake)
set_tests_properties(Project.FindsCudaHeadersAsEachInstallerLaysThemOut PROPERTIES TIMEOUT 60 LABELS project)

# These three need a POSIX shell, and pkg-config.
if(NOT WIN32)
  add_test(NAME Project.SetupInstallsWithAptOrHomebrew
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_setup.py ${PROJECT_SOURCE_DIR}/scripts/setup)
  set_tests_properties(Project.SetupInstallsWithAptOrHomebrew PROPERTIES TIMEOUT 60 LABELS project)

  add_test(NAME Project.GpuCheckReportsOnAMockMac
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_gpu_check.py ${PROJECT_SOURCE_DIR}/scripts)
  set_tests_properties(Project.GpuCheckReportsOnAMockMac PROPERTIES TIMEOUT 120 LABELS project)
endif()

# A program built without the sanitizers could not load these libraries.
if(NOT HEADRACE_SANITIZE AND NOT WIN32)
  add_test(NAME Project.InstalledPackageRunsTheReadmeExample
           COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR}
                   -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/install -DCOMPILER=${CMAKE_CXX_COMPILER} -DC_COMPILER=${CMAKE_C_COMPILER}
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/check_install.cmake)
  set_tests_properties(Project.InstalledPackageRunsTheReadmeExample PROPERTIES TIMEOUT 300 LABELS project
                       ENVIRONMENT "${HEADRACE_TEST_ENVIRONMENT}")
endif()

if(LINUX AND CMAKE_BUILD_TYPE STREQUAL Release)
  add_test(NAME Project.LibrariesExportOnlyTheirApiAndStaySmall
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_exports.py
                   ${PROJECT_SOURCE_DIR} $<TARGET_FILE:headrace> $<TARGET_FILE:headrace_runtime>)
  set_tests_properties(Project.LibrariesExportOnlyTheirApiAndStaySmall PROPERTIES TIMEOUT 60 LABELS project)

  add_test(NAME Project.TheCLibraryExportsEveryListedSymbol
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/check_c_symbols.py
                   ${PROJECT_SOURCE_DIR} $<TARGET_FILE:headrace_c>)
  set_tests_properties(Project.TheCLibraryExportsEveryListedSymbol PROPERTIES TIMEOUT 60 LABELS project)
endif()

# Other builds here have the GPU headers, so this compiles what a machine without them would.
add_library(drivers_without_headers OBJECT ${PROJECT_SOURCE_DIR}/src/driver/cuda/cuda_driver.cpp
            ${PROJECT_SOURCE_DIR}/src/driver/opencl/opencl_driver.cpp)
target_link_libraries(drivers_without_headers PRIVATE headrace_options)
