#include "c/arguments.hpp"

#include <algorithm>
#include <cstring>

namespace headrace::c {
namespace {

// No struct comes near this, and a size that was left uninitialised seldom stays under it.
constexpr std::size_t largest_struct = 4096;

}  // namespace

std::filesystem::path path_of(const char* path) {
  const std::string_view text = required(path, "the path");
  return std::u8string(text.begin(), text.end());
}

std::span<const std::byte> bytes_of(const void* data, std::size_t bytes) {
  return span_of(static_cast<const std::byte*>(data), bytes, "the data");
}

std::vector<std::string> strings_of(const char* const* texts, std::size_t count, const char* what) {
  std::vector<std::string> strings;
  for (const char* text : span_of(texts, count, what)) {
    if (text == nullptr) refuse("element {} of {} is null", strings.size(), what);
    strings.emplace_back(text);
  }
  return strings;
}

Shape shape_of(const std::int64_t* sizes, std::size_t rank) {
  return vector_of(sizes, rank, "the array of sizes");
}

std::stop_token stop_token_of(hr_stop_token* token) {
  return token != nullptr ? get(token).token : std::stop_token();
}

Timeout timeout_of(std::int64_t nanoseconds) {
  if (nanoseconds == HR_FOREVER) return {};
  if (nanoseconds < 0) refuse("a time of {} ns is negative, and not HR_FOREVER", nanoseconds);
  return std::chrono::nanoseconds(nanoseconds);
}

std::optional<std::chrono::steady_clock::time_point> deadline_of(std::int64_t nanoseconds) {
  const Timeout limit = timeout_of(nanoseconds);
  if (nanoseconds == 0 || !limit.limited()) return {};
  return limit.deadline();
}

void set_if_given(Timeout& option, std::int64_t nanoseconds) {
  if (nanoseconds != 0) option = timeout_of(nanoseconds);
}

void set_if_given(std::chrono::nanoseconds& option, std::int64_t nanoseconds) {
  if (nanoseconds < 0) refuse("a time of {} ns is negative", nanoseconds);
  if (nanoseconds != 0) option = std::chrono::nanoseconds(nanoseconds);
}

std::size_t declared_size(const void* sized) {
  std::size_t size = 0;
  std::memcpy(&size, sized, sizeof(size));
  if (size == 0 || size % sizeof(size) != 0 || size > largest_struct) {
    refuse("struct_size is {}, and must be the size of the struct", size);
  }
  return size;
}

void read_sized(const void* given, void* known, std::size_t known_size) {
  const std::span bytes(static_cast<const std::byte*>(given), declared_size(given));
  const std::size_t shared = std::min(bytes.size(), known_size);
  if (std::ranges::any_of(bytes.subspan(shared), [](std::byte b) { return b != std::byte{0}; })) {
    throw BadArgument(ErrorCode::unsupported,
                      fmt::format("the struct sets a member past byte {}, which Headrace {} lacks",
                                  known_size, hr_version()));
  }
  std::memcpy(known, given, shared);
}

}  // namespace headrace::c
