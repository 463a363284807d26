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
get_target_property(zip_is_the_systems libzip::zip IMPORTED)
if(zip_is_the_systems AND Libzip_LIBRARY MATCHES "\\.so$")
  # The loader asks for it by its first number alone.
  file(REAL_PATH ${Libzip_LIBRARY} zip_file)
  string(REGEX MATCH "libzip\\.so\\.[0-9]+" zip_name ${zip_file})
  install(FILES ${zip_file} RENAME ${zip_name} DESTINATION headrace/lib COMPONENT wheel)
endif()

# The licence of each library whose code is in the wheel, from its source or from Debian's package.
foreach(pair fmt:libfmt-dev hwy:libhwy-dev libzip:libzip-dev protozero:libprotozero-dev
             nlohmann_json:nlohmann-json3-dev cli11:libcli11-dev zlib:)
  string(REGEX MATCH "(.*):(.*)" pair ${pair})
  set(name ${CMAKE_MATCH_1})
  set(licences "")
  if(${name}_SOURCE_DIR)
    file(GLOB licences ${${name}_SOURCE_DIR}/LICENSE*)
  elseif(CMAKE_MATCH_2)
    file(GLOB licences /usr/share/doc/${CMAKE_MATCH_2}/copyright /usr/share/licenses/${name}/*)
  endif()
  install(FILES ${licences} DESTINATION headrace/licenses/${name} COMPONENT wheel)
endforeach()
