#pragma once

#include <cstdlib>
#include <filesystem>
#include <utility>

namespace headrace {

/// Where files that can be made again are kept. It may not exist yet, and is empty if the
/// environment names no such place.
inline std::filesystem::path cache_folder() {
  for (const auto& [name, below] :
       {std::pair("HEADRACE_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "headrace"),
        std::pair("HOME", ".cache/headrace")}) {
    const char* const root = std::getenv(name);
    if (root != nullptr && *root != '\0') return std::filesystem::path(root) / below;
  }
  return {};
}

}  // namespace headrace
