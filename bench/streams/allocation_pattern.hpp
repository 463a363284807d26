#pragma once

#include <cmath>
#include <cstddef>
#include <random>
#include <vector>

namespace headrace::bench {

/// Each step frees what one of `slots` slots holds, and puts a new block there.
struct AllocationPattern {
  static constexpr std::size_t slots = 64;
  struct Step {
    std::size_t slot;
    std::size_t bytes;  ///< From 4 KiB to 4 MiB, evenly on a logarithmic scale.
  };

  explicit AllocationPattern(std::size_t count) : steps(count) {
    std::mt19937 random(1);
    std::uniform_real_distribution<double> exponent(12, 22);
    for (Step& step : steps) {
      step = {random() % slots, static_cast<std::size_t>(std::exp2(exponent(random)))};
    }
  }

  std::vector<Step> steps;
};

}  // namespace headrace::bench
