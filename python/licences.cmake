# The licence of each library whose code is in the wheel, beside Headrace's own in its metadata.

# install_licence(NAME patterns...): the files of the first pattern that has any.
function(install_licence name)
  foreach(pattern ${ARGN})
    file(GLOB files LIST_DIRECTORIES false ${pattern})
    if(files)
      install(FILES ${files} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${name} COMPONENT wheel)
      return()
    endif()
  endforeach()
  message(WARNING "Headrace: the licence of ${name} was not found, so do not pass this wheel on")
endfunction()

# install_notice(NAME HEADER): for a library whose licence is the first comment of that header.
function(install_notice name header)
  file(READ ${header} text)
  string(FIND "${text}" "*/" end)
  string(SUBSTRING "${text}" 0 ${end} text)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}/NOTICE "${text}*/\n")
  install_licence(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}/NOTICE)
endfunction()

# From its source, or else from the package of Debian, of Fedora or Arch, or of Homebrew.
foreach(names fmt:libfmt-dev:fmt hwy:libhwy-dev:highway libzip:libzip-dev:libzip
              protozero:libprotozero-dev:protozero nlohmann_json:nlohmann-json3-dev:nlohmann-json
              cli11:libcli11-dev:cli11)
  string(REPLACE : ";" names ${names})
  list(POP_FRONT names name debian other)
  if(${name}_SOURCE_DIR)
    install_licence(${name} ${${name}_SOURCE_DIR}/LICENSE*)
  else()
    install_licence(${name} /usr/share/doc/${debian}/copyright /usr/share/licenses/${other}*/*
                    /opt/homebrew/opt/${other}/LICENSE*)
  endif()
endforeach()
# The system's zlib is not copied.
if(zlib_SOURCE_DIR)
  install_licence(zlib ${zlib_SOURCE_DIR}/LICENSE)
endif()

install_licence(nanobind ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
install_notice(robin_map ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h)
# These two have inline functions in their headers.
install_licence(numpy ${Python_NumPy_INCLUDE_DIRS}/../../../numpy-*.dist-info/licenses/LICENSE.txt)
if(HEADRACE_WITH_CUDA)
  get_target_property(folders headrace_cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
  find_file(nvtx_header nvtx3/nvToolsExt.h PATHS ${folders} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  install_notice(nvtx ${nvtx_header})
endif()
