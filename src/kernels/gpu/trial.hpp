#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "kernels/gpu/loaded_kernel.hpp"

namespace headrace::kernels::gpu {

/// The bytes that a launch may touch around the start of an operand. An absent one has none.
struct OperandExtent {
  std::size_t before = 0, after = 0;
};

/// Runs a problem's candidates on data of its own, in a queue of its own. Each factor
/// is 0 or a power of two, so products and sums are exact at every precision. Every method blocks.
class Trial {
 public:
  /// Runs `portable` for the result to expect. Throws `out_of_memory` if the device has no room.
  Trial(DeviceKernels& device, const EmittedKernel& kernel, const LoadedKernel& portable,
        std::span<const OperandExtent> operands, int priority);

  /// The code that any trial needs.
  static std::vector<const Source*> sources(const DeviceKernels& device);

  bool agrees(const LoadedKernel& candidate, bool rounds_sums);
  /// The device's time for one launch among `repeats`, which are queued as a plan would be.
  std::chrono::nanoseconds time(const LoadedKernel& candidate, int repeats);

 private:
  struct Drain {
    void operator()(driver::Queue* queue) const noexcept;
  };

  void run(const Step& step, std::initializer_list<driver::Region> operands);
  void issue(driver::Launcher& queue, const LoadedKernel& kernel) const;
  void write_results(const LoadedKernel& kernel);
  void swap_with_expected();

  DeviceKernels& device_;
  const Slot output_;
  const Mirrors mirrors_;
  std::shared_ptr<driver::Memory> memory_;
  std::vector<driver::Region> operands_;
  driver::Region expected_, expected_mirror_, workspace_, verdict_;
  const std::unique_ptr<driver::Queue, Drain> queue_;  // Last, so that it ends before the memory.
};

}  // namespace headrace::kernels::gpu
