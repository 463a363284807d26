#pragma once

// Checks and converts what a C caller passes.

#include <fmt/format.h>

#include <chrono>
#include <filesystem>
#include <span>

#include "c/handles.hpp"

namespace headrace::c {

/// A fault in the arguments that only the C API can have. `call` adds the function's name.
struct BadArgument : Error {
  using Error::Error;
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw BadArgument(ErrorCode::invalid_argument, fmt::format(format, std::forward<Args>(args)...));
}

template <class T>
T* required(T* pointer, const char* what) {
  if (pointer == nullptr) refuse("{} is null", what);
  return pointer;
}

inline std::string string_of(const char* text, const char* what) { return required(text, what); }
inline std::string string_or_empty(const char* text) { return text != nullptr ? text : ""; }
std::filesystem::path path_of(const char* path);

template <class T>
std::span<T> span_of(T* elements, std::size_t count, const char* what) {
  if (count == 0) return {};
  // No array is this long, but a negative number that was passed as a size is.
  if (count > PTRDIFF_MAX / 64) refuse("{} cannot have {} elements", what, count);
  return {required(elements, what), count};
}
template <class T>
std::vector<T> vector_of(const T* elements, std::size_t count, const char* what) {
  const std::span<const T> all = span_of(elements, count, what);
  return {all.begin(), all.end()};
}
std::span<const std::byte> bytes_of(const void* data, std::size_t bytes);
std::vector<std::string> strings_of(const char* const* texts, std::size_t count, const char* what);

template <class Handle>
std::vector<ObjectOf<Handle>> get_all(Handle* const* handles, std::size_t count, const char* what) {
  std::vector<ObjectOf<Handle>> objects;
  for (Handle* handle : span_of(handles, count, what)) objects.push_back(get(handle));
  return objects;
}

template <class List>
const auto& element_at(const List& list, std::size_t index) {
  if (index >= list.size()) refuse("the index is {}, but there are {}", index, list.size());
  return *(list.begin() + index);
}

/// Each enumeration of the C API has the numbers of the C++ one, from 0 to `last`.
template <class Enum>
Enum enum_of(std::int64_t number, Enum last, const char* type) {
  if (number < 0 || number > static_cast<std::int64_t>(last)) {
    refuse("{} is not an {}", number, type);
  }
  return static_cast<Enum>(number);
}
inline DType to_dtype(hr_dtype dtype) { return enum_of(dtype, DType::f64, "hr_dtype"); }
inline Precision to_precision(hr_precision precision) {
  return enum_of(precision, Precision::int8, "hr_precision");
}

Shape shape_of(const std::int64_t* sizes, std::size_t rank);
std::stop_token stop_token_of(hr_stop_token* token);

/// A wait's limit.
Timeout timeout_of(std::int64_t nanoseconds);
/// For an option, whose 0 is the default.
std::optional<std::chrono::steady_clock::time_point> deadline_of(std::int64_t nanoseconds);
void set_if_given(Timeout& option, std::int64_t nanoseconds);
void set_if_given(std::chrono::nanoseconds& option, std::int64_t nanoseconds);
template <class T>
void set_if_given(T& option, T given) {
  if (given != 0) option = given;
}

/// Calls `function` with the value as an unsigned integer of `width` bytes, one of `Words`.
template <class... Words, class Function>
void with_width(std::uint64_t value, std::size_t width, Function function) {
  if (((width != sizeof(Words)) && ...)) {
    refuse("the width is {} bytes, and must be one of{}", width,
           (fmt::format(" {}", sizeof(Words)) + ...));
  }
  // A negative number that was widened fits too.
  const auto high = static_cast<std::int64_t>(value) >> (8 * width - 1);
  if (high != 0 && high != 1 && high != -1) refuse("{} does not fit in {} bytes", value, width);
  ((width == sizeof(Words) ? function(static_cast<Words>(value)) : void()), ...);
}

/// The `struct_size` that a struct starts with, checked.
std::size_t declared_size(const void* sized);
/// Copies as much of the caller's struct as this release knows. More is an error unless it is zero.
void read_sized(const void* given, void* known, std::size_t known_size);

/// The caller's struct, with zeros for what it lacks, and all zeros for null.
template <class Struct>
Struct options_of(const Struct* given) {
  Struct known{};
  if (given != nullptr) read_sized(given, &known, sizeof(known));
  return known;
}

}  // namespace headrace::c
