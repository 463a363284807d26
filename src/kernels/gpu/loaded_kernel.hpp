#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/gpu/device_kernels.hpp"

namespace headrace::kernels::gpu {

/// The memory of one launch.
struct LaunchMemory {
  /// The problem's. One that is absent or empty has no memory; the last, the output, always has.
  std::span<const driver::Region> operands;
  driver::Region workspace = {};
  driver::Region failure = {};
  int launch_number = 1;
};

/// A kernel, made ready for one device. Both must outlive it.
class LoadedKernel {
 public:
  /// Chooses between the kernel's own steps and the library, which takes only `aligned` operands:
  /// those that start on multiples of 16 bytes. It may block.
  LoadedKernel(const Kernel& kernel, DeviceKernels& device, bool aligned);

  std::string_view name() const { return product_ ? kernel_->library->name : kernel_->name; }
  /// One for each entry that `issue` adds to a queue.
  std::vector<std::string_view> launch_names() const;
  /// Adds the code that `link` needs and, with `siblings`, what other sizes would.
  void list_sources(std::vector<const Source*>& sources, bool siblings) const;

  /// Builds what is missing. Call it once, before `issue`. False if the device cannot run a whole
  /// group of the kernel in any of its forms, and then it cannot be issued.
  bool link(DeviceKernels& device);
  void issue(driver::Launcher& queue, const LaunchMemory& memory) const;

 private:
  struct LinkedStep {
    const Step* step = nullptr;
    const driver::Function* function = nullptr;
  };

  void issue(driver::Launcher& queue, const LaunchMemory& memory, const LinkedStep& linked) const;

  const Kernel* kernel_;
  Dialect dialect_;
  std::vector<LinkedStep> steps_;
  std::unique_ptr<driver::Product> product_;
};

/// Throws the error that a failed kernel has recorded.
[[noreturn]] void throw_failure(const Failure& failure);

}  // namespace headrace::kernels::gpu
