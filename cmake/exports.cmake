# What the libraries export. The public API is all that include/headrace declares, under the symbol
# version HEADRACE. The few internals that one part of Headrace calls in another are listed in
# src/, under HEADRACE_PRIVATE. Everything else is local.

# Appends the linker's patterns for each of the names, such as "detail::FutureCore", to `list`. They
# are mangled, which is the one way to match a whole name and all its overloads and members.
function(headrace_symbol_patterns list)
  foreach(name ${ARGN})
    string(REPLACE :: ";" parts "headrace::${name}")
    set(mangled "")
    foreach(part ${parts})
      string(LENGTH ${part} length)
      string(APPEND mangled ${length}${part})
    endforeach()
    foreach(start _ZN "_ZN[KRO]" "_ZNK[RO]" "_ZT[ISV]N")
      string(APPEND ${list} "  ${start}${mangled}*;\n")
    endforeach()
  endforeach()
  set(${list} "${${list}}" PARENT_SCOPE)
endfunction()

# The classes and functions of a folder's headers. clang-format puts each at the start of a line.
function(headrace_declared_names result folder prefix)
  file(GLOB headers CONFIGURE_DEPENDS ${folder}/*.hpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  set(names "")
  foreach(header ${headers})
    file(READ ${header} text)
    string(REPLACE "[[noreturn]] " "" text "${text}")
    string(REGEX MATCHALL "\n(class|struct) [A-Za-z0-9]+ " types "${text}")
    string(REGEX MATCHALL "\n[A-Za-z][A-Za-z0-9_:<>, ]*[ &*][a-z_0-9]+\\(" functions "${text}")
    list(APPEND names ${types} ${functions})
  endforeach()
  list(TRANSFORM names REPLACE "^.*[ &*]([A-Za-z0-9_]+)[ (]$" "${prefix}\\1")
  list(REMOVE_DUPLICATES names)
  set(${result} ${names} PARENT_SCOPE)
endfunction()

# headrace_export(TARGET [private names])
function(headrace_export target)
  if(NOT LINUX)
    return()
  endif()
  headrace_declared_names(names ${PROJECT_SOURCE_DIR}/include/headrace "")
  headrace_declared_names(details ${PROJECT_SOURCE_DIR}/include/headrace/detail detail::)
  set(public "")
  set(private "")
  headrace_symbol_patterns(public ${names} ${details})
  headrace_symbol_patterns(private ${ARGN})
  set(script ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  file(CONFIGURE OUTPUT ${script} @ONLY
       CONTENT "HEADRACE {\nglobal:\n@public@local: *;\n};\nHEADRACE_PRIVATE {\n@private@};\n")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${script})
  target_link_options(${target} PRIVATE LINKER:--version-script=${script})
  # Clang leaves a sanitizer's functions to the program.
  if(NOT HEADRACE_SANITIZE)
    target_link_options(${target} PRIVATE LINKER:-z,defs)
  endif()
endfunction()
