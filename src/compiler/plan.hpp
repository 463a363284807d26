#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include "compiler/launch.hpp"

namespace headrace::compiler {

/// A flat list of launches for one set of input shapes. It is immutable, so runs can share it.
struct Plan {
  std::vector<Launch> launches;
  std::vector<std::shared_ptr<const Blob>> constants;
  std::size_t arena_bytes = 0;
  std::vector<std::size_t> input_bytes;
  std::vector<ir::Type> outputs;
  /// About how many full tiles all of it amounts to. Infinite if a launch may take any time.
  double length_in_tiles = 0;
  std::chrono::nanoseconds expected_time{};  ///< As `TileJob::expected_time`.
};

}  // namespace headrace::compiler
