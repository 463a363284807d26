#include "driver/refusals.hpp"

#include "base/fail.hpp"

namespace headrace::driver {

DriverStatus status_in_forked_child(DeviceKind kind, std::string_view api) {
  return {kind, false,
          fmt::format("{} was started before this process forked, and does not work in the child",
                      api)};
}

void fail_in_forked_child(std::string_view device, std::string_view api) {
  fail(ErrorCode::unavailable,
       "{} was opened before this process forked, and {} does not work in the child", device, api);
}

void fail_as_lost(std::string_view device, std::string_view reason) {
  fail(ErrorCode::device_lost,
       "{} is lost for the rest of this process: {}. The cause may be any earlier work on it",
       device, reason);
}

void check_block_limits(std::string_view kernel, const LaunchShape& shape, std::size_t max_threads,
                        std::size_t max_shared_bytes, std::string_view advice) {
  const double threads = 1.0 * shape.block.x * shape.block.y * shape.block.z;  // Cannot overflow.
  if (threads > static_cast<double>(max_threads)) {
    reject("kernel \"{}\" allows {} threads in a block, got {}", kernel, max_threads, threads);
  }
  if (shape.shared_bytes > max_shared_bytes) {
    reject("kernel \"{}\" allows {} bytes of dynamic shared memory, got {}{}", kernel,
           max_shared_bytes, shape.shared_bytes, advice);
  }
}

}  // namespace headrace::driver
