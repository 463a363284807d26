#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>

namespace headrace::io {

/// A regular file, open for reading. Errors name it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  std::size_t size() const { return size_; }
  void read(std::size_t offset, std::span<std::byte> into) const;

  /// The whole file, for as long as this object lives.
  std::string_view map();
  /// Stops the mapped pages that were touched from counting as this process's memory.
  void release_pages() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::size_t size_ = 0;
  void* mapping_ = nullptr;
};

/// A file may have any byte for true, but a `bool` must be 0 or 1.
void normalize_booleans(std::span<std::byte> flags);

}  // namespace headrace::io
