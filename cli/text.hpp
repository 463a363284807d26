#pragma once

#include <string>
#include <string_view>

#include "base/text.hpp"
#include "headrace/value.hpp"

namespace headrace::cli {

/// Prints a message of one or more lines to stderr.
void note(std::string_view message);

/// "f32 [batch,3]"
std::string format_type(const ValueInfo& info);

void print_table(const TableRows& rows);

}  // namespace headrace::cli
