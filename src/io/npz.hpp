#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "headrace/tensor.hpp"
#include "io/file.hpp"
#include "io/npy_format.hpp"
#include "io/zip.hpp"

namespace headrace::io {

/// An .npz file, whose arrays are read only when they are asked for. Errors name it.
class NpzFile {
 public:
  explicit NpzFile(const std::filesystem::path& path);
  /// For a file in memory, which must outlive this.
  explicit NpzFile(std::span<const std::byte> bytes);

  /// In the file's order.
  const std::vector<std::string>& names() const { return names_; }
  bool contains(const std::string& name) const { return members_.contains(name); }
  /// It inflates none of the elements.
  NpyHeader header(const std::string& name) const;
  Tensor read(const std::string& name) const;

 private:
  template <class Source>
  void open(const Source& source, std::string_view start);
  /// Adds the names to the error that is being handled.
  [[noreturn]] void blame(const std::string& name) const;

  std::string title_;
  std::optional<ZipReader> archive_;
  std::vector<std::string> names_;
  std::map<std::string, std::size_t> members_;
};

}  // namespace headrace::io
