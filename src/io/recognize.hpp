#pragma once

// Names a file that is not what it was taken for.

#include <cstddef>
#include <string_view>

namespace headrace::io {

constexpr std::string_view npy_signature = "\x93NUMPY", zip_signature = "PK";
/// How many of a file's first bytes the functions below need.
constexpr std::size_t telling_bytes = 1024;

/// What a file that starts with these bytes is, such as "a web page"; empty if that is unclear.
std::string_view recognize_format(std::string_view start);

/// Throws that "it" is not `expected`, and what it is instead if that can be told.
[[noreturn]] void refuse_format(std::string_view expected, std::string_view start);

}  // namespace headrace::io
