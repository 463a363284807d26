#include "io/file.hpp"

#include <algorithm>
#include <utility>

#include "base/atomic_file.hpp"
#include "base/fail.hpp"
#include "base/yielding.hpp"
#include "io/recognize.hpp"
#include "platform/paths.hpp"

namespace headrace::io {

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  platform::FileStatus status;
  try {
    file_ = std::make_shared<platform::File>(platform::File::open_to_read(path_));
    status = file_->status();
  } catch (const std::system_error& error) {
    fail_on_file("open", path_, error.code());
  }
  using enum platform::FileStatus::Kind;
  if (status.kind != regular) {
    reject("cannot read {}: it is {}", platform::to_text(path_),
           status.kind == folder ? "a folder" : "not a regular file");
  }
  size_ = status.size;
  modified_ = status.modified;
}

void InputFile::read(std::size_t offset, std::span<std::byte> into) const try {
  constexpr std::size_t piece = std::size_t{512} << 10;
  while (!into.empty()) {
    yield_to_urgent_work();
    const std::size_t count = file_->read(offset, into.first(std::min(piece, into.size())));
    if (count == 0) reject("{} is truncated: it ends at byte {}", platform::to_text(path_), offset);
    into = into.subspan(count);
    offset += count;
  }
} catch (const std::system_error& error) {
  fail_on_file("read", path_, error.code());
}

std::string InputFile::start() const { return FileStream(*this).read_text(telling_bytes); }

void InputFile::check_unchanged() const try {
  const platform::FileStatus status = file_->status();
  if (status.size != size_ || status.modified != modified_) {
    fail(ErrorCode::io_error, "{} was changed while it was being read", platform::to_text(path_));
  }
} catch (const std::system_error& error) {
  fail_on_file("read", path_, error.code());
}

void normalize_booleans(std::span<std::byte> flags) {
  for (std::byte& flag : flags) flag = static_cast<std::byte>(flag != std::byte{0});
}

}  // namespace headrace::io
