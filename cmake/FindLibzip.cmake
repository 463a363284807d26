# Defines libzip::zip. libzip's own package file cannot be used: on Debian and Ubuntu it is a fatal
# error unless the command-line tools are installed too.
include(FindPackageHandleStandardArgs)
find_path(Libzip_INCLUDE_DIR zipconf.h)
find_library(Libzip_LIBRARY zip)
if(Libzip_INCLUDE_DIR)
  file(STRINGS ${Libzip_INCLUDE_DIR}/zipconf.h Libzip_VERSION REGEX "#define LIBZIP_VERSION ")
  string(REGEX MATCH "[0-9.]+" Libzip_VERSION "${Libzip_VERSION}")
endif()
find_package_handle_standard_args(Libzip REQUIRED_VARS Libzip_LIBRARY Libzip_INCLUDE_DIR
                                  VERSION_VAR Libzip_VERSION)
if(Libzip_FOUND AND NOT TARGET libzip::zip)
  add_library(libzip::zip UNKNOWN IMPORTED)
  set_target_properties(libzip::zip PROPERTIES IMPORTED_LOCATION ${Libzip_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${Libzip_INCLUDE_DIR})
endif()
