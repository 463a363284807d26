#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace headrace {

/// Throws "cannot `action` `path`", with the system's reason for this `errno`.
[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path,
                               int error);

/// Throws as `fail_on_file` if it is plain already that the file could not be written.
void check_writable(std::string_view action, const std::filesystem::path& path);

using FileParts = std::vector<std::span<const std::byte>>;

/// Writes the parts to a file beside `path`, and renames that when it is whole and on the disk. A
/// device or a pipe is written to directly.
void write_atomically(const std::filesystem::path& path, const FileParts& parts);

}  // namespace headrace
