#pragma once

#include <string>

namespace headrace {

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
