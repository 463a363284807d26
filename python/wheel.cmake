# A wheel holds the extension, the program, and every library that they need beyond the system's.
set(libraries headrace headrace_runtime)
foreach(library ${libraries})
  # A wheel cannot hold the links that lead to a versioned file.
  set_property(TARGET ${library} PROPERTY VERSION)
  set_property(TARGET ${library} PROPERTY SOVERSION)
endforeach()
set_target_properties(${libraries} PROPERTIES INSTALL_RPATH ${origin})
set_target_properties(headrace_python PROPERTIES INSTALL_RPATH ${origin}/lib)
set_target_properties(headrace_cli PROPERTIES INSTALL_RPATH ${origin}/../lib)

install(TARGETS headrace_python DESTINATION headrace COMPONENT wheel)
install(TARGETS headrace_cli DESTINATION headrace/bin COMPONENT wheel)
install(TARGETS ${libraries} DESTINATION headrace/lib COMPONENT wheel)
foreach(dependency fmt::fmt hwy::hwy)
  get_target_property(type ${dependency} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:${dependency}> RENAME $<TARGET_SONAME_FILE_NAME:${dependency}>
            DESTINATION headrace/lib COMPONENT wheel)
  endif()
endforeach()
