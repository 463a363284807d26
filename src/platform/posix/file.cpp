#include "platform/file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>

#include "platform/posix/errors.hpp"
#include "platform/process.hpp"

namespace headrace::platform {
namespace {

File opened(int descriptor) {
  check_call(descriptor >= 0);
  return File(descriptor);
}

}  // namespace

File::~File() {
  if (native_ != none) ::close(static_cast<int>(native_));
}

File File::open_to_read(const std::filesystem::path& path) {
  return opened(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

File File::open_device(const std::filesystem::path& path) {
  return opened(open(path.c_str(), O_WRONLY | O_CLOEXEC | O_APPEND));
}

File File::open_scratch() {
  std::string name = environment_variable("TMPDIR").value_or("/tmp") + "/headrace-XXXXXX";
  File file = opened(mkostemp(name.data(), O_CLOEXEC));
  unlink(name.c_str());
  return file;
}

FileStatus File::status() const {
  struct stat status{};
  check_call(fstat(static_cast<int>(native_), &status) == 0);
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  using enum FileStatus::Kind;
  return {S_ISREG(status.st_mode)   ? regular
          : S_ISDIR(status.st_mode) ? folder
                                    : other,
          static_cast<std::uint64_t>(status.st_size),
          static_cast<std::int64_t>(time.tv_sec * 1'000'000'000ULL + time.tv_nsec)};
}

// macOS refuses a transfer of 2 GiB or more.
constexpr std::size_t longest_transfer = std::size_t{1} << 30;

std::size_t File::read_some(std::uint64_t offset, std::span<std::byte> into) const {
  for (;;) {
    const ssize_t count =
        pread(static_cast<int>(native_), into.data(), std::min(into.size(), longest_transfer),
              static_cast<off_t>(offset));
    if (count >= 0) return count;
    check_call(errno == EINTR);
  }
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(static_cast<int>(native_), bytes.data(), std::min(bytes.size(), longest_transfer));
    check_call(count >= 0 || errno == EINTR);
    if (count > 0) bytes = bytes.subspan(count);
  }
}

std::int64_t File::seek(std::int64_t offset, int whence) {
  const off_t position = lseek(static_cast<int>(native_), offset, whence);
  check_call(position >= 0);
  return position;
}

void File::close() { check_call(::close(static_cast<int>(std::exchange(native_, none))) == 0); }

}  // namespace headrace::platform
