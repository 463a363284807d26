#pragma once

// What NVIDIA's libraries of GEMMs and of convolutions have in common.

#include <map>
#include <memory>
#include <mutex>

#include "base/locks.hpp"
#include "base/process.hpp"
#include "driver/cuda/cuda_device.hpp"

namespace headrace::driver::cuda {

/// Every `LibraryKernel` that a `CudaDevice` prepares.
class CudaLibraryKernel : public LibraryKernel {
 public:
  /// For profilers.
  virtual const char* label() const = 0;

  /// Several threads may call it at once.
  void launch(CUstream stream, const LibraryOperands& operands) const {
    const CudaDevice::Scope scope(*device_);
    call_library(stream, operands);
  }

 protected:
  explicit CudaLibraryKernel(CudaDevice& device)
      : device_(std::static_pointer_cast<CudaDevice>(device.shared_from_this())) {}

  std::size_t workspace_bytes() const { return device_->library_workspace(); }

 private:
  /// The device's context is current.
  virtual void call_library(CUstream stream, const LibraryOperands& operands) const = 0;

  const std::shared_ptr<CudaDevice> device_;
};

inline void* pointer_to(const Region& region) {
  return reinterpret_cast<void*>(address_of(region));
}

/// One of a library's descriptors, with the function that destroys it.
template <class Handle, class Status>
using LibraryObject = std::unique_ptr<std::remove_pointer_t<Handle>, Status (*)(Handle)>;

/// The `Library` that `start` gave for this key, which lasts as long as the process: destroying its
/// handle would wait for the device. If `start` throws, the next call tries again.
template <class Library, class Start>
const Library& started_library(std::uint64_t key, const Start& start) {
  struct Started {
    Mutex mutex;  // Guards `by_key`, whose entries never change.
    std::map<std::uint64_t, Library> by_key;
  };
  auto& started = process_instance<Started>();
  std::unique_lock lock(started.mutex);
  if (const auto known = started.by_key.find(key); known != started.by_key.end()) {
    return known->second;
  }
  lock.unlock();
  Library library = start();
  lock.lock();
  return started.by_key.emplace(key, std::move(library)).first->second;
}

}  // namespace headrace::driver::cuda
