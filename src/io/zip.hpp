#pragma once

// As much of the zip format as NumPy's archives use: stored and deflated members, and 64-bit sizes.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::io {

/// It points into the archive.
struct ZipMember {
  std::string_view name, stored;
  std::uint64_t size = 0;  ///< Of the contents.
  std::uint32_t checksum = 0;
  std::uint16_t method = 0, flags = 0;
};

/// An error of these two says what is wrong with "it".
std::vector<ZipMember> list_zip(std::string_view archive);
/// The checked contents, which lie in the archive or else in `storage`.
std::string_view unzip(const ZipMember& member, std::string& storage);

struct ZipSource {
  std::string name;
  std::vector<std::span<const std::byte>> parts;
};
/// Stores the members as they are. The file appears whole or not at all.
void write_zip(const std::filesystem::path& path, const std::vector<ZipSource>& members);

}  // namespace headrace::io
