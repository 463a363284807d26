#pragma once

#include <string_view>

#include "headrace/shape.hpp"

namespace headrace {

/// The name by which an axis can be matched with others, or nothing. Some exporters give every free
/// size a name that says only that it is free.
inline std::string_view size_name(const Dimension& dimension) {
  const std::string_view name = dimension.name();
  return name == "?" || name == "None" || name == "-1" ? std::string_view() : name;
}

}  // namespace headrace
