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
  bool can_run_inline = false;               ///< As `TileJob::can_run_inline`.
  std::chrono::nanoseconds expected_time{};  ///< As `TileJob::expected_time`.
};

}  // namespace headrace::compiler
