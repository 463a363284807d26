#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/export.hpp"

namespace headrace {

/// Text from a file or a user, with control characters and invalid UTF-8 spelled out, so that it
/// cannot steer a terminal or pass for another line.
HEADRACE_INTERNAL std::string printable(std::string_view text);

/// As `printable`, but for formats that can escape the ASCII controls themselves.
std::string valid_utf8(std::string_view text);

/// At most that many bytes of the text, ending between two characters.
HEADRACE_INTERNAL std::string_view cut_to(std::string_view text, std::size_t bytes);

/// "1 run", "2 runs"
HEADRACE_INTERNAL std::string counted(std::size_t count, std::string_view noun);

/// "1.5 MiB"
HEADRACE_INTERNAL std::string format_bytes(std::size_t bytes);
/// "850 us", "12.3 ms"
HEADRACE_INTERNAL std::string format_seconds(double seconds);

using TableRows = std::vector<std::vector<std::string>>;
/// Lines with their columns lined up, indented. Cells are made printable.
HEADRACE_INTERNAL std::string format_table(const TableRows& rows);

/// `"a", "b"`, from the name that `name_of` gives for each item; `none` if there are no items.
template <class Items, class NameOf>
std::string quoted_list(const Items& items, const NameOf& name_of) {
  std::string text;
  for (const auto& item : items) {
    text += text.empty() ? "\"" : ", \"";
    text += name_of(item);
    text += '"';
  }
  return text.empty() ? "none" : text;
}

}  // namespace headrace
