#include "io/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/atomic_file.hpp"
#include "base/fail.hpp"

namespace headrace::io {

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
}

InputFile::~InputFile() {
  if (mapping_ != nullptr) munmap(mapping_, size_);
  close(descriptor_);
}

void InputFile::read(std::size_t offset, std::span<std::byte> into) const {
  while (!into.empty()) {
    const ssize_t count = pread(descriptor_, into.data(), into.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on_file("read", path_, errno);
    if (count == 0) reject("{} is truncated: it ends at byte {}", path_.string(), offset);
    into = into.subspan(count);
    offset += count;
  }
}

std::string_view InputFile::map() {
  if (size_ == 0) return {};
  if (mapping_ == nullptr) {
    void* mapping = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
    if (mapping == MAP_FAILED) fail_on_file("map", path_, errno);
    mapping_ = mapping;
  }
  return {static_cast<const char*>(mapping_), size_};
}

void InputFile::release_pages() const {
  if (mapping_ != nullptr) madvise(mapping_, size_, MADV_DONTNEED);
}

void normalize_booleans(std::span<std::byte> flags) {
  for (std::byte& flag : flags) flag = static_cast<std::byte>(flag != std::byte{0});
}

}  // namespace headrace::io
