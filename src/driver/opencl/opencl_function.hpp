#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "base/locks.hpp"
#include "driver/opencl/opencl_device.hpp"

namespace headrace::driver::opencl {

// What a kernel takes in one place. They are letters so that a list of them can be cached as text.
inline constexpr char buffer_parameter = 'b';
inline constexpr char scalar_parameter = 's';
inline constexpr char local_parameter = 'l';  // Only in the last place: dynamic shared memory.

class OpenclFunction final : public Function {
 public:
  /// `parameters` has one of those letters for each of the kernel's.
  OpenclFunction(std::shared_ptr<OpenclDevice> device, std::string name, Owned<cl_kernel> kernel,
                 std::string parameters);

  std::size_t max_threads() const override { return max_threads_; }
  void launch(cl_command_queue queue, const LaunchShape& shape,
              std::span<const detail::BoundArgument> arguments) const;

 private:
  void check_call(const LaunchShape& shape, std::span<const detail::BoundArgument> arguments) const;
  void set_argument(std::size_t index, std::size_t size, const void* value) const;

  const std::shared_ptr<OpenclDevice> device_;
  const std::string name_;
  const std::string parameters_;
  const bool takes_shared_memory_;
  const bool keeps_launches_apart_;
  std::size_t max_threads_ = 0;
  std::size_t max_shared_bytes_ = 0;

  mutable Mutex mutex_;  // Guards the members below, from the first argument to the launch.
  const Owned<cl_kernel> kernel_;
  mutable Owned<cl_event> last_launch_;  // Null unless launches are kept apart.
  mutable cl_command_queue last_queue_ = nullptr;
};

}  // namespace headrace::driver::opencl
