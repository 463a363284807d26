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
set_target_properties(headrace_c headrace_c_layer PROPERTIES EXCLUDE_FROM_ALL ON)

install(TARGETS headrace_python DESTINATION headrace COMPONENT wheel)
# Windows' DLLs go beside the program. Their import libraries are left out.
install(TARGETS headrace_cli ${libraries} RUNTIME DESTINATION headrace/bin COMPONENT wheel
                                          LIBRARY DESTINATION headrace/lib COMPONENT wheel)

# A release is built from the dependencies' sources, and links them statically. `pip install .` takes
# the system's: Linux's are copied, and Homebrew's are found by their own paths.
if(LINUX)
  foreach(dependency fmt::fmt hwy::hwy)
    get_target_property(type ${dependency} TYPE)
    if(type STREQUAL SHARED_LIBRARY)
      install(FILES $<TARGET_FILE:${dependency}> RENAME $<TARGET_SONAME_FILE_NAME:${dependency}>
              DESTINATION headrace/lib COMPONENT wheel)
    endif()
  endforeach()
  if(Libzip_FOUND AND Libzip_LIBRARY MATCHES "\\.so$")
    # The loader asks for it by its first number alone.
    file(REAL_PATH ${Libzip_LIBRARY} zip_file)
    string(REGEX MATCH "libzip\\.so\\.[0-9]+" zip_name ${zip_file})
    install(FILES ${zip_file} RENAME ${zip_name} DESTINATION headrace/lib COMPONENT wheel)
  endif()
endif()

include(licences.cmake)
