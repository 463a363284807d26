#pragma once

// What a GPU must have for the kernels that graphs are made of.

#include <cstddef>
#include <cstdint>
#include <string>

#include "headrace/device.hpp"
#include "headrace/export.hpp"

namespace headrace::driver {

/// The threads in every group, and the most shared memory that one uses. Apple's GPUs allow no
/// more.
inline constexpr std::uint32_t graph_group_size = 256;
inline constexpr std::size_t graph_shared_bytes = 32 << 10;

/// What the device lacks, in a sentence; empty if nothing.
HEADRACE_INTERNAL std::string unmet_graph_needs(const DeviceProperties& gpu);

}  // namespace headrace::driver
