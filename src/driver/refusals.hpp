// What every GPU driver refuses, in the same words. `api` is a name such as "CUDA".
#pragma once

#include <cstddef>
#include <string_view>

#include "headrace/device.hpp"
#include "headrace/kernel.hpp"

namespace headrace::driver {

/// For a driver that was started before the process forked.
DriverStatus status_in_forked_child(DeviceKind kind, std::string_view api);

/// Throws `unavailable`.
[[noreturn]] void fail_in_forked_child(std::string_view device, std::string_view api);

/// Throws `device_lost`.
[[noreturn]] void fail_as_lost(std::string_view device, std::string_view reason);

/// Throws if a block has more threads or dynamic shared memory than the kernel allows. `advice`
/// ends the message about shared memory.
void check_block_limits(std::string_view kernel, const LaunchShape& shape, std::size_t max_threads,
                        std::size_t max_shared_bytes, std::string_view advice = {});

}  // namespace headrace::driver
