#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "base/locks.hpp"
#include "base/timeline.hpp"
#include "driver/device.hpp"
#include "headrace/kernel.hpp"
#include "trace/span.hpp"

namespace headrace::detail {

/// What the handles of a Kernel share: its source, and its build for each device.
class KernelState : public std::enable_shared_from_this<KernelState> {
 public:
  /// The kernel on one device. The results are written before `done` reaches 1.
  struct Build {
    std::shared_ptr<driver::Device> device;
    Timeline done;
    Status status;
    std::unique_ptr<driver::Function> function;
  };

  KernelState(std::string name, KernelSource source)
      : name(std::move(name)), source(std::move(source)) {}

  void require_code(const driver::Device& device) const {
    if (device.has_code(source)) return;
    fail(ErrorCode::unsupported, "kernel \"{}\" cannot run on {}: its KernelSource has no .{}",
         name, device.properties().id, to_string(device.properties().kind));
  }

  /// Starts it if this is the first call for the device. It lives as long as the kernel.
  Build& build_for(driver::Device& device) {
    if (Build* const first = first_build_; first != nullptr && first->device.get() == &device)
      return *first;
    std::unique_lock lock(lock_);
    for (const auto& build : builds_) {
      if (build->device.get() == &device) return *build;
    }
    Build& build = *builds_.emplace_back(std::make_unique<Build>());
    build.device = device.shared_from_this();
    if (builds_.size() == 1) first_build_ = &build;
    lock.unlock();
    post_to_host(continuation_priority, [kernel = shared_from_this(), &build] {
      try {
        build.function = build.device->build(kernel->name, kernel->source);
      } catch (...) {
        build.status = Status(std::current_exception());
      }
      build.done.advance(1);
    });
    return build;
  }

  const std::string name;
  const KernelSource source;
  const trace::LabelPointer label = trace::make_label({name, "kernel"});

 private:
  std::atomic<Build*> first_build_ = nullptr;  // Most kernels have no other, so need no lock.
  SpinLock lock_;                              // Guards `builds_`.
  std::vector<std::unique_ptr<Build>> builds_;
};

}  // namespace headrace::detail
