#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "trace/span.hpp"

namespace headrace::trace {

/// How many runs of each name have ever ended in each way. The first names keep their places, so
/// its size has a bound and no count falls.
struct RunTally {
  static constexpr std::size_t max_names = 64;
  using Counts = std::array<std::uint64_t, 4>;  ///< By `Outcome`.

  void add(const std::string& name, Outcome outcome) {
    auto found = named.find(name);
    if (found == named.end() && named.size() < max_names) found = named.try_emplace(name).first;
    ++(found != named.end() ? found->second : others)[static_cast<std::size_t>(outcome)];
  }

  std::map<std::string, Counts> named;
  Counts others = {};
};

/// One device's runs, counted in both ways.
struct RunTallies {
  RunTally by_stream, by_name;
};

}  // namespace headrace::trace
