#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace headrace::ir {

/// A list whose elements never move: adding one leaves references to the others valid, and one can
/// go to another list for the price of a pointer.
template <class T>
class StableList {
  using Pointers = std::vector<std::unique_ptr<T>>;

  template <class Element>
  struct Iterator {
    using value_type = T;
    using difference_type = std::ptrdiff_t;

    Element& operator*() const { return **place; }
    Element* operator->() const { return place->get(); }
    Iterator& operator++() { return ++place, *this; }
    Iterator operator++(int) { return {place++}; }
    bool operator==(const Iterator&) const = default;

    typename Pointers::const_iterator place;
  };

 public:
  StableList() = default;
  StableList(StableList&&) noexcept = default;
  StableList& operator=(StableList&&) noexcept = default;
  StableList(const StableList& other) {
    pointers_.reserve(other.size());
    for (const T& each : other) push_back(std::make_unique<T>(each));
  }
  StableList& operator=(const StableList& other) { return *this = StableList(other); }
  ~StableList() = default;

  std::size_t size() const { return pointers_.size(); }
  T& operator[](std::size_t index) { return *pointers_[index]; }
  const T& operator[](std::size_t index) const { return *pointers_[index]; }
  Iterator<T> begin() { return {pointers_.begin()}; }
  Iterator<T> end() { return {pointers_.end()}; }
  Iterator<const T> begin() const { return {pointers_.begin()}; }
  Iterator<const T> end() const { return {pointers_.end()}; }

  void push_back(std::unique_ptr<T> element) { pointers_.push_back(std::move(element)); }
  /// Drops the elements from `size` on.
  void truncate(std::size_t size) {
    while (pointers_.size() > size) pointers_.pop_back();
  }
  /// Leaves a hole, which must not be read.
  std::unique_ptr<T> take(std::size_t index) { return std::move(pointers_[index]); }

 private:
  Pointers pointers_;
};

}  // namespace headrace::ir
