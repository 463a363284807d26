#pragma once

#include <cstddef>

#include "stand_in/driver/controls.hpp"

namespace stand_in {

constexpr std::size_t device_memory = std::size_t{4} << 30;
constexpr int most_urgent_priority = -5;

/// The devices differ, so that code for one is refused by the other.
inline int architecture_of(int device) {
  if (device != 0) return 80;
  return switches().architecture != 0 ? switches().architecture.load() : 90;
}
constexpr int shared_memory_of(int device) { return (device == 0 ? 227 : 163) << 10; }

}  // namespace stand_in
