#pragma once

// Zip archives as NumPy has them, by way of libzip. Errors of reading say what is wrong with "it".

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/byte_stream.hpp"
#include "io/file.hpp"

struct zip;

namespace headrace::io {

/// For one thread at a time.
class ZipReader {
 public:
  explicit ZipReader(const InputFile& file);
  /// The bytes must outlive this.
  explicit ZipReader(std::span<const std::byte> bytes);

  /// Of the members, in the archive's order.
  const std::vector<std::string>& names() const { return names_; }
  /// It is inflated as it is read, and reading its last byte checks its checksum.
  std::unique_ptr<ByteStream> open(std::size_t index) const;

 private:
  template <class Source>
  void open_source(const Source& source, ByteStream&& contents);
  void list_members(std::uint64_t archive_size);

  std::string mended_;  // A copy of an archive that libzip does not take as it is.
  std::unique_ptr<zip, void (*)(zip*)> archive_{nullptr, nullptr};
  std::vector<std::string> names_;
};

struct ZipSource {
  std::string name;
  std::unique_ptr<ByteStream> contents;
};
/// Stores the members as they are, one piece at a time, in an `AtomicFile`.
void write_zip(const std::filesystem::path& path, const std::vector<ZipSource>& members);

}  // namespace headrace::io
