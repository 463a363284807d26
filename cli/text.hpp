#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/value.hpp"

namespace headrace::cli {

/// Text from a file or a user, with control characters and invalid UTF-8 spelled out, so that it
/// cannot steer a terminal or pass for another line.
std::string printable(std::string_view text);

/// Prints a message of one or more lines to stderr.
void note(std::string_view message);

/// "1.5 MiB"
std::string format_bytes(std::size_t bytes);
/// "850 us", "12.3 ms"
std::string format_seconds(double seconds);
/// "f32 [batch,3]"
std::string format_type(const ValueInfo& info);

/// Prints rows with their columns lined up, indented. Cells are made printable.
void print_table(const std::vector<std::vector<std::string>>& rows);

}  // namespace headrace::cli
