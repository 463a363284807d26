#include "base/atomic_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace headrace {
namespace {

// Gives 0, or the error.
int write_all(int descriptor, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) bytes = bytes.subspan(count);
  }
  return 0;
}

int write_file(const std::filesystem::path& path, int flags, const FileParts& parts) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  if (descriptor < 0) return errno;
  int error = 0;
  for (const std::span<const std::byte> part : parts) {
    if (error == 0) error = write_all(descriptor, part);
  }
  // Or a crash after the rename could leave an empty file in place of the old one.
  if (error == 0 && (flags & O_CREAT) != 0 && fsync(descriptor) != 0 && errno != EINVAL)
    error = errno;
  return close(descriptor) != 0 && error == 0 ? errno : error;
}

// Renaming would replace the thing itself. /dev/stdout counts even when it leads to a plain file.
bool is_device_or_pipe(const std::filesystem::path& path) {
  std::error_code ignored;
  return is_other(path, ignored) || path.parent_path() == "/dev" || path.parent_path() == "/dev/fd";
}

}  // namespace

void fail_on_file(std::string_view action, const std::filesystem::path& path, int error) {
  fail(error == ENOENT ? ErrorCode::not_found : ErrorCode::io_error, "cannot {} {}: {}", action,
       path.string(), std::generic_category().message(error));
}

void check_writable(std::string_view action, const std::filesystem::path& path) {
  if (is_device_or_pipe(path)) return;
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (access((folder / ".").c_str(), W_OK) != 0) fail_on_file(action, path, errno);
  std::error_code ignored;
  if (is_directory(path, ignored)) fail_on_file(action, path, EISDIR);
}

void write_atomically(const std::filesystem::path& path, const FileParts& parts) {
  if (is_device_or_pipe(path)) {
    if (const int error = write_file(path, O_APPEND, parts)) fail_on_file("write", path, error);
    return;
  }
  static std::atomic<unsigned> counter = 0;
  std::filesystem::path temporary;
  int error = EEXIST;
  // A process that was killed while it wrote may have had this one's number.
  while (error == EEXIST) {
    const std::string name = path.filename();
    temporary =
        path.parent_path() / fmt::format("{}.{}-{}.tmp", cut_to(name, 200), getpid(), counter++);
    error = write_file(temporary, O_CREAT | O_EXCL, parts);
  }
  if (error == 0 && rename(temporary.c_str(), path.c_str()) != 0) error = errno;
  if (error != 0) {
    unlink(temporary.c_str());
    fail_on_file("write", path, error);
  }
}

}  // namespace headrace
