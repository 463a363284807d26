#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <utility>

#include "support/system.hpp"

namespace headrace::test {

/// Sets an environment variable, or removes it, for as long as this object lives.
class ScopedVariable {
 public:
  ScopedVariable(std::string name, const std::optional<std::string>& value)
      : name_(std::move(name)), old_(test::read_variable(name_)) {
    test::write_variable(name_, value);
  }
  ScopedVariable(std::string name, const std::same_as<std::filesystem::path> auto& path)
      : ScopedVariable(std::move(name), test::text_of(path)) {}
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { test::write_variable(name_, old_); }

 private:
  std::string name_;
  std::optional<std::string> old_;
};

}  // namespace headrace::test
