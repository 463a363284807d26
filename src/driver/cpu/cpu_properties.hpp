#pragma once

#include <cstddef>
#include <optional>

#include "headrace/device.hpp"

namespace headrace::driver {

DeviceProperties query_cpu_properties(std::size_t workers);

/// What the system could give without swapping.
std::optional<std::size_t> query_available_memory();

}  // namespace headrace::driver
