include(CMakePackageConfigHelpers)

# The installed tree finds its own libraries, wherever it is moved.
if(APPLE)
  set(origin @loader_path)
else()
  set(origin $ORIGIN)
endif()
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(headrace headrace_c PROPERTIES INSTALL_RPATH ${origin})
set_target_properties(headrace_cli PROPERTIES INSTALL_RPATH ${origin}/${libraries})

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
install(TARGETS headrace headrace_runtime headrace_c EXPORT headrace)
install(TARGETS headrace_cli)
install(DIRECTORY include/headrace ${PROJECT_BINARY_DIR}/include/headrace TYPE INCLUDE)
install(FILES LICENSE TYPE DOC)
install(EXPORT headrace NAMESPACE headrace:: FILE headrace-targets.cmake DESTINATION ${package})
write_basic_package_version_file(headrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/headrace-config.cmake ${PROJECT_BINARY_DIR}/headrace-config-version.cmake
        DESTINATION ${package})

# For pkg-config. The paths are relative to the files, so they too can be moved.
function(install_pkg_config name description link)
  file(RELATIVE_PATH prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" prefix ${prefix})
  file(RELATIVE_PATH headers ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/headrace.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pkg_config(headrace "${PROJECT_DESCRIPTION}" "-lheadrace -lheadrace_runtime")
install_pkg_config(headrace-runtime "Headrace's streams and memory, without graphs" -lheadrace_runtime)
set(HEADRACE_PUBLIC_FLAGS "")
install_pkg_config(headrace-c "Headrace's C API" -lheadrace_c)
