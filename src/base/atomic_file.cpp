#include "base/atomic_file.hpp"

#include <utility>

#include "base/fail.hpp"
#include "platform/paths.hpp"

namespace headrace {

void fail_on_file(std::string_view action, const std::filesystem::path& path,
                  std::error_code error) {
  fail(error == std::errc::no_such_file_or_directory ? ErrorCode::not_found : ErrorCode::io_error,
       "cannot {} {}: {}", action, platform::to_text(path), platform::describe(error));
}

void check_writable(std::string_view action, const std::filesystem::path& path) try {
  const std::filesystem::path target = platform::replacement_target(path);
  if (!target.empty()) platform::check_replaceable(target);
} catch (const std::system_error& error) {
  fail_on_file(action, path, error.code());
}

AtomicFile::AtomicFile(std::filesystem::path path, Order order) : path_(std::move(path)) {
  try {
    std::filesystem::path target = platform::replacement_target(path_);
    spooled_ = target.empty() && order == Order::any;
    if (!target.empty()) {
      replacement_.emplace(std::move(target));
    } else {
      stream_ = spooled_ ? platform::File::open_scratch() : platform::File::open_device(path_);
    }
  } catch (const std::system_error& error) {
    fail_on_file("write", path_, error.code());
  }
}

AtomicFile::~AtomicFile() = default;

void AtomicFile::write(std::span<const std::byte> bytes) try {
  file().write(bytes);
} catch (const std::system_error& error) {
  fail_on_file("write", path_, error.code());
}

std::int64_t AtomicFile::seek(std::int64_t offset, int whence) try {
  return file().seek(offset, whence);
} catch (const std::system_error& error) {
  fail_on_file("write", path_, error.code());
}

void AtomicFile::commit() try {
  if (replacement_) return replacement_->commit();
  if (!spooled_) return stream_.close();
  platform::File pipe = platform::File::open_device(path_);
  std::vector<std::byte> chunk(std::size_t{64} << 10);
  for (std::uint64_t done = 0;;) {
    const std::size_t count = stream_.read(done, chunk);
    if (count == 0) break;
    pipe.write(std::span(chunk).first(count));
    done += count;
  }
  pipe.close();
} catch (const std::system_error& error) {
  fail_on_file("write", path_, error.code());
}

void write_atomically(const std::filesystem::path& path, const FileParts& parts) {
  AtomicFile file(path);
  for (const std::span<const std::byte> part : parts) file.write(part);
  file.commit();
}

}  // namespace headrace
