#include "io/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/atomic_file.hpp"
#include "base/fail.hpp"
#include "base/yielding.hpp"
#include "io/recognize.hpp"

namespace headrace::io {
namespace {

std::int64_t modification_time(const struct stat& status) {
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  return static_cast<std::int64_t>(time.tv_sec * 1'000'000'000ULL + time.tv_nsec);
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_on_file("open", path_, errno);
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    reject("cannot read {}: it is {}", path_.string(),
           S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  size_ = status.st_size;
  modified_ = modification_time(status);
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(std::size_t offset, std::span<std::byte> into) const {
  constexpr std::size_t piece = std::size_t{512} << 10;
  while (!into.empty()) {
    yield_to_urgent_work();
    const ssize_t count =
        pread(descriptor_, into.data(), std::min(piece, into.size()), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on_file("read", path_, errno);
    if (count == 0) reject("{} is truncated: it ends at byte {}", path_.string(), offset);
    into = into.subspan(count);
    offset += count;
  }
}

std::string InputFile::start() const { return FileStream(*this).read_text(telling_bytes); }

void InputFile::check_unchanged() const {
  struct stat status{};
  if (fstat(descriptor_, &status) != 0) fail_on_file("read", path_, errno);
  if (std::cmp_not_equal(status.st_size, size_) || modification_time(status) != modified_) {
    fail(ErrorCode::io_error, "{} was changed while it was being read", path_.string());
  }
}

void normalize_booleans(std::span<std::byte> flags) {
  for (std::byte& flag : flags) flag = static_cast<std::byte>(flag != std::byte{0});
}

}  // namespace headrace::io
