#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "headrace/export.hpp"

namespace headrace::platform {

/// A shared library that was opened at run time. It is never closed, so copies are free.
class HEADRACE_INTERNAL Library {
 public:
  /// By an absolute path, or by a plain name that the system's loader searches for. On Windows that
  /// is the program's folder, the system's and those of PATH, but not the current one.
  static Library open(const std::filesystem::path& file);

  /// One of Apple's frameworks, such as "Metal". Linux's loader searches for a file of just that
  /// name, and Windows has none.
  static Library open_framework(std::string_view name);

  /// The file of the library or the program that this address lies in. Empty if there is none.
  static std::filesystem::path file_that_holds(const void* address);

  explicit operator bool() const noexcept { return handle_ != nullptr; }
  /// Why it did not open, with the file's name.
  const std::string& problem() const noexcept { return problem_; }

  /// Null if the library lacks it, or did not open. Except on Windows, the libraries that it
  /// depends on are searched too.
  void* symbol(const char* name) const noexcept;

  /// False, and `function` null, if there is no such symbol.
  template <class Function>
  bool find(const char* name, Function*& function) const noexcept {
    function = reinterpret_cast<Function*>(symbol(name));
    return function != nullptr;
  }

 private:
  void* handle_ = nullptr;
  std::string problem_;
};

}  // namespace headrace::platform
