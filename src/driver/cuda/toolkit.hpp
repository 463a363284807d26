#pragma once

#include <string>
#include <string_view>

namespace headrace::driver::cuda {

/// The major versions of the toolkit whose libraries can be used.
constexpr int oldest_major = 12, newest_major = 13;

struct ToolkitLibrary {
  void* handle = nullptr;  ///< Null if it was not found. It is never closed.
  std::string folder;      ///< Empty if the loader's own search found it, or ending in a slash.
};

/// Opens the newest version of a library of the CUDA toolkit, such as "libnvrtc", that a driver of
/// this major version can run.
ToolkitLibrary open_toolkit_library(std::string_view name, int driver_major);

}  // namespace headrace::driver::cuda
