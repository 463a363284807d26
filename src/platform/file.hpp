#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

#include "headrace/export.hpp"

namespace headrace::platform {

struct FileStatus {
  enum class Kind { regular, folder, other };

  Kind kind = Kind::other;
  std::uint64_t size = 0;
  std::int64_t modified = 0;  ///< In the system's own units, so only good for comparing.
};

/// An open file, which no other program inherits. Every failure is a `std::system_error`.
class HEADRACE_INTERNAL File {
 public:
  /// A descriptor, or a HANDLE.
  using Native = std::intptr_t;
  static constexpr Native none = -1;

  explicit File(Native native = none) noexcept : native_(native) {}
  File(File&& other) noexcept : native_(std::exchange(other.native_, none)) {}
  File& operator=(File&& other) noexcept {
    std::swap(native_, other.native_);
    return *this;
  }
  ~File();

  /// It also opens a folder, and a named pipe without waiting for a writer. Others may still write
  /// to the file, or replace it.
  static File open_to_read(const std::filesystem::path& path);
  /// A device or a pipe, to write to.
  static File open_device(const std::filesystem::path& path);
  /// A new file in the temporary folder, to write and read. It goes when it is closed.
  static File open_scratch();

  Native native() const noexcept { return native_; }
  FileStatus status() const;
  /// Fills `into`, and gives how many bytes it has read: fewer only if the file ends. Threads may
  /// call it at once.
  std::size_t read(std::uint64_t offset, std::span<std::byte> into) const;
  void write(std::span<const std::byte> bytes);
  /// As `lseek`.
  std::int64_t seek(std::int64_t offset, int whence);
  /// Unlike the destructor, it reports a write that fails only now.
  void close();

 private:
  /// One call of the system's. It gives 0 only at the end of the file.
  std::size_t read_some(std::uint64_t offset, std::span<std::byte> into) const;

  Native native_;
};

}  // namespace headrace::platform
