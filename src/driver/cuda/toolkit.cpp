#include "driver/cuda/toolkit.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace headrace::driver::cuda {

ToolkitLibrary open_toolkit_library(std::string_view name, int driver_major) {
  std::vector<std::string> folders = {""};
  for (const char* const variable : {"CUDA_HOME", "CUDA_PATH"}) {
    if (const char* const root = std::getenv(variable)) {
      folders.push_back(root + std::string("/lib64/"));
    }
  }
  folders.emplace_back("/usr/local/cuda/lib64/");
  for (int major = std::min(driver_major, newest_major); major >= oldest_major; --major) {
    for (const std::string& folder : folders) {
      const std::string path = fmt::format("{}{}.so.{}", folder, name, major);
      if (void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return {handle, folder};
    }
  }
  return {};
}

}  // namespace headrace::driver::cuda
