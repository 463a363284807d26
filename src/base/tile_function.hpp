#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "base/resumable.hpp"

namespace headrace {

/// Work on the CPU that belongs to no kernel family. Its operands are the inputs, then the output.
struct TileFunction {
  std::string name;
  std::size_t tiles = 1;
  /// One of the two is set: for short tiles, or for tiles of any length.
  std::function<void(std::size_t tile, void* const* operands)> run = {};
  std::function<Resumable(std::size_t tile, void* const* operands)> start = {};
  /// The most that all its tiles take, as `Resumable` counts. It is unknown for the user's code.
  std::optional<double> steps = {};
};

}  // namespace headrace
