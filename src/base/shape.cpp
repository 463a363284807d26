#include "headrace/shape.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/limits.hpp"

namespace headrace {

std::int64_t Shape::element_count() const {
  std::int64_t count = 1;
  bool empty_axis = false;
  for (const std::int64_t size : *this) {
    if (size < 0) reject("the shape {} has a negative size", to_string(*this));
    if (size > limits::elements / count)
      reject("the shape {} has too many elements", to_string(*this));
    empty_axis |= size == 0;
    count *= std::max<std::int64_t>(size, 1);
  }
  return empty_axis ? 0 : count;
}

std::string to_string(const Shape& shape) { return to_string(SymbolicShape(shape)); }

std::string to_string(const SymbolicShape& shape) {
  std::string text = "[";
  for (const Dimension& dimension : shape) {
    if (text.size() > 1) text += ',';
    if (dimension.size()) {
      text += std::to_string(*dimension.size());
    } else {
      text += dimension.name().empty() ? "?" : dimension.name();
    }
  }
  return text + ']';
}

}  // namespace headrace
