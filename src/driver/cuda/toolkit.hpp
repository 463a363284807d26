#pragma once

// Finding the libraries of the CUDA toolkit, as NVIDIA's installers, conda and pip lay them out.

#include <dlfcn.h>

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/export.hpp"

namespace headrace::driver::cuda {

/// The major versions of the toolkit whose libraries can be used.
constexpr int oldest_major = 12, newest_major = 13;

/// The newest of them for this driver and GPU. `architecture` is 90 for compute capability 9.0, and
/// 0 if it is not known.
int newest_major_for(int driver_major, int architecture);

struct ToolkitLibrary {
  void* handle = nullptr;        ///< It is never closed.
  std::filesystem::path folder;  ///< Empty if the loader's own search found it.

  /// False if the library lacks it.
  template <class Function>
  bool find(const char* name, Function*& function) const {
    function = reinterpret_cast<Function*>(dlsym(handle, name));
    return function != nullptr;
  }
};

/// The files of a library such as "libnvrtc", from a major version down.
std::vector<std::string> versions_of(std::string_view name, int most_major);

/// Opens each copy of these files until `accept` gives true. The loader's own search comes first,
/// and then the folders that the user has named.
void search_toolkits(const std::vector<std::string>& files,
                     const std::function<bool(const ToolkitLibrary&)>& accept);

/// More places to search, each a toolkit, a conda environment or a folder of Python packages.
HEADRACE_INTERNAL void add_toolkit_roots(const std::vector<std::string>& roots);

}  // namespace headrace::driver::cuda
