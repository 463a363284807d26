#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headrace/tensor.hpp"
#include "io/file.hpp"
#include "io/zip.hpp"

namespace headrace::io {

/// An .npz file, whose arrays are read only when they are asked for. Errors name it.
class NpzFile {
 public:
  explicit NpzFile(const std::filesystem::path& path);
  /// For a file in memory, which must outlive this.
  explicit NpzFile(std::string_view bytes);

  /// In the file's order.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return members_.contains(name); }
  Tensor read(const std::string& name) const;

 private:
  void list_members();

  std::string title_;
  std::optional<InputFile> file_;
  std::string_view bytes_;
  std::vector<std::string> names_;
  std::map<std::string, ZipMember> members_;
};

}  // namespace headrace::io
