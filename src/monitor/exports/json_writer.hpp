#pragma once

#include <chrono>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace headrace::monitor {

/// Writes JSON as it goes, since a tree of a million spans would take gigabytes. The text is valid
/// UTF-8 whatever it is given, and is safe inside an HTML `<script>`.
class JsonWriter {
 public:
  /// `fill()` writes the members.
  template <class Fill>
  void object(Fill fill) {
    open('{');
    fill();
    close('}');
  }
  template <class Fill>
  void array(Fill fill) {
    open('[');
    fill();
    close(']');
  }
  /// An array with an object for each item, whose members `fill(item)` writes.
  template <class Items, class Fill>
  void objects(const Items& items, Fill fill) {
    array([&] {
      for (const auto& item : items) object([&] { fill(item); });
    });
  }

  JsonWriter& key(std::string_view name);
  template <class T>
  void field(std::string_view name, const T& content) {
    key(name).value(content);
  }
  /// It is left out if it is absent.
  template <class T>
  void field(std::string_view name, const std::optional<T>& content) {
    if (content) field(name, *content);
  }

  void value(std::string_view text);
  /// What is not finite becomes null.
  void value(double number);
  /// In seconds.
  void value(std::chrono::nanoseconds time);
  template <std::integral T>
  void value(T number) {
    std::same_as<T, bool> ? raw(number ? "true" : "false") : raw(std::to_string(number));
  }
  /// A value that is JSON already.
  void raw(std::string_view json);

  std::string take() { return std::move(text_); }

 private:
  void open(char bracket);
  void close(char bracket);

  std::string text_;
  bool needs_comma_ = false;
};

}  // namespace headrace::monitor
