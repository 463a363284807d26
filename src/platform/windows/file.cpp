#include "platform/file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "platform/process.hpp"
#include "platform/windows/handles.hpp"

namespace headrace::platform {
namespace {

DWORD transfer_size(std::size_t bytes) {
  return static_cast<DWORD>(std::min(bytes, std::size_t{1} << 30));
}

}  // namespace

File::~File() {
  if (native_ != none) CloseHandle(handle_of(*this));
}

File File::open_to_read(const std::filesystem::path& path) {
  return open_existing(path, GENERIC_READ);
}

File File::open_device(const std::filesystem::path& path) {
  return open_existing(path, GENERIC_WRITE);
}

File File::open_scratch() {
  static std::atomic<unsigned> counter = 0;
  const std::filesystem::path folder = std::filesystem::temp_directory_path();
  for (;;) {
    const std::wstring name =
        api_path(folder / fmt::format("headrace-{}-{}", process_id(), counter++));
    File file =
        file_of(CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, 0, nullptr, CREATE_NEW,
                            FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, nullptr));
    if (file.native_ != none) return file;
    check_call(GetLastError() == ERROR_FILE_EXISTS);
  }
}

FileStatus File::status() const {
  using enum FileStatus::Kind;
  if (GetFileType(handle_of(*this)) != FILE_TYPE_DISK) return {other};
  BY_HANDLE_FILE_INFORMATION facts{};
  check_call(GetFileInformationByHandle(handle_of(*this), &facts) != 0);
  return {(facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0 ? folder : regular,
          std::uint64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow,
          ticks_of(facts.ftLastWriteTime)};
}

std::size_t File::read_some(std::uint64_t offset, std::span<std::byte> into) const {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32);
  DWORD count = 0;
  check_call(ReadFile(handle_of(*this), into.data(), transfer_size(into.size()), &count, &place) !=
                 0 ||
             GetLastError() == ERROR_HANDLE_EOF);
  return count;
}

void File::write(std::span<const std::byte> bytes) {
  for (DWORD count = 0; !bytes.empty(); bytes = bytes.subspan(count)) {
    check_call(WriteFile(handle_of(*this), bytes.data(), transfer_size(bytes.size()), &count,
                         nullptr) != 0);
  }
}

std::int64_t File::seek(std::int64_t offset, int whence) {
  static_assert(SEEK_SET == FILE_BEGIN && SEEK_CUR == FILE_CURRENT && SEEK_END == FILE_END);
  LARGE_INTEGER place{};
  place.QuadPart = offset;
  check_call(SetFilePointerEx(handle_of(*this), place, &place, whence) != 0);
  return place.QuadPart;
}

void File::close() {
  check_call(CloseHandle(reinterpret_cast<HANDLE>(std::exchange(native_, none))) != 0);
}

}  // namespace headrace::platform
