#pragma once

#include <dlfcn.h>

#include <string_view>

namespace stand_in {

/// A library of the toolkit is whichever version it was opened as.
[[gnu::visibility("hidden")]] inline int major_version() {
  Dl_info library;
  dladdr(reinterpret_cast<void*>(major_version), &library);
  return std::string_view(library.dli_fname).ends_with(".12") ? 12 : 13;
}

/// CUDA 13 has dropped the GPUs before Turing.
[[gnu::visibility("hidden")]] inline int oldest_architecture() {
  return major_version() == 12 ? 50 : 75;
}

}  // namespace stand_in
