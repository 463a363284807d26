#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/gpu/device_kernels.hpp"

namespace headrace::kernels::gpu {

/// The memory of one launch.
struct LaunchMemory {
  /// The problem's. One that is absent or empty has no memory; an output always has.
  std::span<const driver::Region> operands;
  driver::Region workspace = {};
  driver::Region failure = {};
  int launch_number = 1;
};

/// A kernel or one of its candidates, made ready for one device. Both must outlive it. Loading
/// builds the code that is missing, and so may block.
class LoadedKernel {
 public:
  /// Nothing if the device cannot run a whole group of the kernel in any of its forms.
  static std::optional<LoadedKernel> load(const EmittedKernel& kernel, DeviceKernels& device);
  /// Likewise, or if a library has nothing for the shape. Throws `unavailable` if that is missing.
  static std::optional<LoadedKernel> load(const Candidate& candidate, DeviceKernels& device);

  std::string_view name() const { return name_; }
  /// With its version, or empty if it calls none.
  std::string library() const { return library_kernel_ ? library_kernel_->library() : ""; }
  /// One for each entry that `issue` adds to a queue.
  std::vector<std::string_view> launch_names() const;

  void issue(driver::Launcher& queue, const LaunchMemory& memory) const;

 private:
  LoadedKernel(std::string_view name, const Dialect& dialect, Method method)
      : name_(name), dialect_(&dialect), method_(std::move(method)) {}

  bool link(DeviceKernels& device);
  void issue_step(driver::Launcher& queue, const LaunchMemory& memory, std::size_t index) const;

  std::string_view name_;
  const Dialect* dialect_;
  Method method_;
  std::vector<const driver::Function*> functions_;  // For each step.
  std::unique_ptr<driver::LibraryKernel> library_kernel_;
};

/// Throws the error that a failed kernel has recorded.
[[noreturn]] void throw_failure(const Failure& failure);

}  // namespace headrace::kernels::gpu
