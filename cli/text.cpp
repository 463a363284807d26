#include "text.hpp"

#include <fmt/format.h>

namespace headrace::cli {

void note(std::string_view message) {
  std::string text = "headrace: ";
  for (std::size_t end = 0; (end = message.find('\n')) != std::string_view::npos;
       message.remove_prefix(end + 1)) {
    text += printable(message.substr(0, end)) + '\n';
  }
  std::fputs((text + printable(message) + '\n').c_str(), stderr);
}

void print_table(const TableRows& rows) { fmt::print("{}", format_table(rows)); }

}  // namespace headrace::cli
