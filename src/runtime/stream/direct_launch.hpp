#pragma once

// The short way into a GPU's queue, for a launch that has nothing to wait for. An operation of its
// own would add a fifth to what the driver takes for a launch.

#include <array>
#include <memory>
#include <span>

#include "runtime/stream/operation.hpp"

namespace headrace::detail {

class KernelState;

/// A launch whose kernel is built, and whose arguments have been checked.
struct DirectLaunch {
  static constexpr std::size_t most_arguments = 16;

  const std::shared_ptr<KernelState>& kernel;
  const driver::Function& function;
  const LaunchShape& shape;
  std::span<const KernelArgument> arguments;
};

/// Copies a scalar, or finds a buffer's region.
void bind_argument(const KernelArgument& argument, BoundArgument& bound);

/// Consecutive direct launches with no marker between them. They could only be seen to finish
/// together, so they retire as one operation, which holds each of their kernels and buffers once.
class IssuedLaunches final : public StreamOperation {
 public:
  IssuedLaunches();

  bool has_room_for(const DirectLaunch& launch) const {
    return kernel_count_ < kernels_.size() &&
           uses.size() + launch.arguments.size() <= DirectLaunch::most_arguments;
  }
  /// An empty one has room for any.
  void add(const DirectLaunch& launch, std::uint64_t number) noexcept;

  std::string describe() const override { return "launches"; }

 private:
  std::array<std::shared_ptr<KernelState>, 8> kernels_;
  std::size_t kernel_count_ = 0;
};

}  // namespace headrace::detail
