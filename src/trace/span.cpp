#include "trace/span.hpp"

#include <forward_list>
#include <mutex>

#include "base/spin.hpp"
#include "base/text.hpp"

namespace headrace::trace {
namespace {

constexpr std::size_t max_text_bytes = 256;
constexpr std::size_t max_details = 16;

void shorten(std::string& text) {
  if (text.size() <= max_text_bytes) return;
  text = std::string(cut_to(text, max_text_bytes - 3)) + "...";
  text.shrink_to_fit();
}

}  // namespace

std::string shortened(std::string text) {
  shorten(text);
  return text;
}

LabelPointer make_label(Label label) {
  shorten(label.name);
  shorten(label.type);
  if (label.details.size() > max_details) {
    label.details.resize(max_details);
    label.details.shrink_to_fit();
  }
  for (auto& [key, value] : label.details) {
    shorten(key);
    shorten(value);
  }
  return std::make_shared<const Label>(std::move(label));
}

LabelPointer permanent_label(std::string_view name, std::string_view type) {
  static SpinLock lock;  // Guards `labels`.
  auto& labels = made_once([] { return std::forward_list<Label>(); });
  const std::lock_guard guard(lock);
  labels.push_front({std::string(name), std::string(type)});
  return {LabelPointer(), &labels.front()};
}

}  // namespace headrace::trace
