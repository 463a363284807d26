#pragma once

#include <cstddef>
#include <optional>

#include "base/control_groups.hpp"
#include "headrace/device.hpp"

namespace headrace::driver {

DeviceProperties query_cpu_properties(std::size_t workers,
                                      const ControlGroups& groups = ControlGroups::own());

/// What the system could give without swapping.
std::optional<std::size_t> query_available_memory(
    const ControlGroups& groups = ControlGroups::own());

}  // namespace headrace::driver
