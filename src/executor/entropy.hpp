#pragma once

#include <cstdint>

#include "headrace/export.hpp"

namespace headrace::detail {

/// A number that is new to each run, for its random operators that have no seed of their own.
std::uint64_t next_entropy();

/// From now on, random operators that have no seed of their own give numbers that depend only on
/// this one and on the order of the process's runs.
HEADRACE_GRAPH_INTERNAL void restart_entropy(std::uint64_t seed);

}  // namespace headrace::detail
