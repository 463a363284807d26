#pragma once

// A test's view of the stand-in for CUDA's libraries. README.md lists its switches and counters.

#include <dlfcn.h>

#include <cstdint>
#include <string>

namespace headrace::testing::stand_in {

template <class Function>
Function* find(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
}

/// Whether this process's CUDA is the stand-in. The rest of this file needs it to be.
inline bool present() { return find<void()>("stand_in_count") != nullptr; }

/// A total since the process began, such as "launches".
inline std::uint64_t count(const char* counter) {
  return find<std::uint64_t(const char*)>("stand_in_count")(counter);
}

/// Sets a switch, such as "graphs_fail" or "fault=1", and gives its value before.
inline int set(const std::string& setting) {
  return find<int(const char*)>("stand_in_set")(setting.c_str());
}

/// The same, for as long as this object lives.
class Switch {
 public:
  explicit Switch(const std::string& setting)
      : restore_(setting.substr(0, setting.find('=')) + '=' + std::to_string(set(setting))) {}
  Switch(const Switch&) = delete;
  Switch& operator=(const Switch&) = delete;
  ~Switch() { set(restore_); }

 private:
  const std::string restore_;
};

}  // namespace headrace::testing::stand_in
