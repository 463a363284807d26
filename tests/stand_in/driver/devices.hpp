#pragma once

#include <cstddef>

namespace stand_in {

constexpr std::size_t device_memory = std::size_t{4} << 30;
constexpr int most_urgent_priority = -5;

/// The devices differ, so that code for one is refused by the other.
constexpr int architecture_of(int device) { return device == 0 ? 90 : 80; }
constexpr int shared_memory_of(int device) { return (device == 0 ? 227 : 163) << 10; }

}  // namespace stand_in
