#pragma once

#include <string_view>

#include "base/text.hpp"

namespace headrace::cli {

/// Prints a message of one or more lines to stderr.
void note(std::string_view message);

void print_table(const TableRows& rows);

}  // namespace headrace::cli
