#pragma once

// Times contenders in alternating rounds, so that a machine's changing speed affects all alike.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

namespace headrace::bench {

struct Contender {
  std::string name;
  std::function<void()> round;
};

inline double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// Prints each contender's median time for one of a round's `items`. Each after the first also gets
/// its time over the first's, as the median of that ratio within rounds.
inline void compare(const std::string& title, std::size_t items,
                    const std::vector<Contender>& contenders, int rounds = 15) {
  std::vector<std::vector<double>> nanoseconds(contenders.size());
  for (int round = -1; round < rounds; ++round) {
    for (std::size_t index = 0; index < contenders.size(); ++index) {
      const auto start = std::chrono::steady_clock::now();
      contenders[index].round();
      const std::chrono::duration<double, std::nano> time =
          std::chrono::steady_clock::now() - start;
      if (round >= 0) nanoseconds[index].push_back(time.count() / items);
    }
  }
  std::printf("%s\n", title.c_str());
  for (std::size_t index = 0; index < contenders.size(); ++index) {
    std::printf("  %-46s %10.1f ns", contenders[index].name.c_str(), median(nanoseconds[index]));
    std::vector<double> ratios(rounds);
    for (int round = 0; round < rounds; ++round) {
      ratios[round] = nanoseconds[index][round] / nanoseconds[0][round];
    }
    if (index > 0) std::printf("  %6.2fx the first", median(ratios));
    std::printf("\n");
  }
  std::fflush(stdout);
}

}  // namespace headrace::bench
