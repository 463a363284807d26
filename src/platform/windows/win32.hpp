#pragma once

// The Windows API, and what every use of it needs: wide text and errors.

#include <windows.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace headrace::platform {

/// What is not valid in its encoding becomes U+FFFD.
std::string to_utf8(std::wstring_view text);
std::wstring to_utf16(std::string_view text);

/// The path as the API takes it, however long it is.
std::wstring api_path(const std::filesystem::path& path);

[[noreturn]] inline void throw_error(DWORD error) {
  throw std::system_error(static_cast<int>(error), std::system_category());
}

/// Throws the thread's last error unless the call succeeded.
inline void check_call(bool succeeded) {
  if (!succeeded) throw_error(GetLastError());
}

/// The text that `fill(buffer, size)` gives in the API's usual way: its length if it fits, the room
/// that it needs if not, and 0 on failure. Then this is empty, and the last error says why.
template <class Fill>
std::wstring fetch_text(const Fill& fill) {
  for (std::wstring text(MAX_PATH, L'\0');;) {
    const std::size_t length = fill(text.data(), static_cast<DWORD>(text.size()));
    const bool fits = length < text.size();
    text.resize(fits ? length : 2 * length);
    if (fits) return text;
  }
}

/// In units of 100 nanoseconds.
inline std::int64_t ticks_of(FILETIME time) {
  return static_cast<std::int64_t>(std::uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime);
}

/// Keeps this code mapped even if the application frees the library.
void keep_library_loaded() noexcept;

inline constexpr DWORD share_everything = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

}  // namespace headrace::platform
