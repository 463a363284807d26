#pragma once

#include <cstddef>
#include <functional>
#include <string>

namespace headrace {

/// Work on the CPU that belongs to no kernel family. Its operands are the inputs, then the output.
struct TileFunction {
  std::string name;
  std::size_t tiles = 1;
  std::function<void(std::size_t tile, void* const* operands)> run;
};

}  // namespace headrace
