#include "driver/cuda/toolkit.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace headrace::driver::cuda {
namespace {

using Folders = std::vector<std::filesystem::path>;

// CUDA 13 dropped Maxwell, Pascal and Volta.
constexpr int oldest_architecture_of_13 = 75;

// A list that only grows, so that it needs no lock and a forked child keeps it.
struct AddedRoots {
  std::vector<std::string> roots;
  const AddedRoots* earlier = nullptr;
};
constinit std::atomic<const AddedRoots*> added_roots = nullptr;

Folders folders_in(const std::filesystem::path& parent, std::string_view prefix = {}) {
  Folders found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(prefix)) found.push_back(entry->path());
  }
  std::ranges::sort(found, std::greater<>());
  return found;
}

Folders toolkit_roots() {
  Folders roots;
  const auto add_variable = [&](const char* name) {
    const char* const value = std::getenv(name);
    if (value != nullptr && *value != '\0') roots.emplace_back(value);
  };
  add_variable("CUDA_HOME");
  add_variable("CUDA_PATH");
  for (const AddedRoots* added = added_roots; added != nullptr; added = added->earlier) {
    roots.insert(roots.end(), added->roots.begin(), added->roots.end());
  }
  // In a wheel this library lies in headrace/lib, beside the other packages.
  if (Dl_info self; dladdr(&added_roots, &self) != 0) {
    const std::filesystem::path package =
        std::filesystem::path(self.dli_fname).lexically_normal().parent_path().parent_path();
    if (package.is_absolute() && package.filename() == "headrace") {
      roots.push_back(package.parent_path());
    }
  }
  add_variable("VIRTUAL_ENV");
  add_variable("CONDA_PREFIX");
  roots.emplace_back("/usr/local/cuda");
  std::ranges::copy(folders_in("/usr/local", "cuda-"), std::back_inserter(roots));
  roots.emplace_back("/opt/cuda");
  return roots;
}

// The wheels for CUDA 12 have a folder each under nvidia/, and those for CUDA 13 share one.
Folders library_folders(const std::filesystem::path& root) {
  Folders folders = {root / "lib64", root / "lib"};
  Folders parents = {root / "targets", root / "nvidia"};
  if ((root / "").parent_path().filename() == "nvidia") parents.push_back(root);
  for (const std::filesystem::path& python : folders_in(root / "lib", "python3")) {
    parents.push_back(python / "site-packages" / "nvidia");
  }
  for (const std::filesystem::path& parent : parents) {
    for (const std::filesystem::path& part : folders_in(parent)) folders.push_back(part / "lib");
  }
  return folders;
}

}  // namespace

int newest_major_for(int driver_major, int architecture) {
  if (architecture != 0 && architecture < oldest_architecture_of_13) return oldest_major;
  return std::clamp(driver_major, oldest_major, newest_major);
}

std::vector<std::string> versions_of(std::string_view name, int most_major) {
  std::vector<std::string> files;
  for (int major = std::min(most_major, newest_major); major >= oldest_major; --major) {
    files.push_back(fmt::format("{}.so.{}", name, major));
  }
  return files;
}

void search_toolkits(const std::vector<std::string>& files,
                     const std::function<bool(const ToolkitLibrary&)>& accept) {
  const auto search = [&](const Folders& folders) {
    for (const std::string& file : files) {
      for (const std::filesystem::path& folder : folders) {
        void* const handle = dlopen((folder / file).c_str(), RTLD_NOW | RTLD_LOCAL);
        if (handle != nullptr && accept({handle, folder})) return true;
      }
    }
    return false;
  };
  if (search(Folders(1))) return;
  for (const std::filesystem::path& root : toolkit_roots()) {
    if (search(library_folders(root))) return;
  }
}

void add_toolkit_roots(const std::vector<std::string>& roots) {
  auto* const added = new AddedRoots{roots, added_roots};
  while (!added_roots.compare_exchange_weak(added->earlier, added)) continue;
}

}  // namespace headrace::driver::cuda
