#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "base/spin.hpp"
#include "driver/device.hpp"
#include "driver/opencl/api.hpp"

namespace headrace::driver::opencl {

DeviceProperties query_properties(cl_device_id device, std::size_t index);
std::string platform_text(cl_device_id device, cl_platform_info what);

/// One device, in a context that has no other.
///
/// Its pinned memory is a buffer that stays mapped. That is the fastest end for a transfer, but
/// OpenCL lets no kernel touch it, so `can_address` denies it and a launch works on a copy.
class OpenclDevice final : public Device {
 public:
  OpenclDevice(Owned<cl_context> context, cl_device_id device, std::size_t index);

  const DeviceProperties& properties() const override { return properties_; }
  std::optional<std::size_t> free_memory() const override { return std::nullopt; }
  NativeHandle native_handle() const override { return context(); }
  std::size_t alignment() const override;
  std::size_t argument_alignment() const override { return sub_buffer_alignment_; }
  std::shared_ptr<Memory> allocate(std::size_t bytes, MemoryKind kind) override;
  std::shared_ptr<Memory> wrap(NativeHandle handle, std::size_t bytes) override;
  bool can_address(const Memory& memory) const override {
    return memory.device.get() == this && memory.opaque;
  }
  void read(const Region& from, void* to) override;
  void write(const Region& to, const void* from) override;
  std::unique_ptr<Queue> create_queue(const QueueOptions& options) override;
  bool is_processor() const override { return !is_gpu(api, id()); }
  bool divides_exactly() const override;
  bool has_code(const KernelSource& source) const override { return !source.opencl.empty(); }
  std::unique_ptr<Function> build(const std::string& name, const KernelSource& source) override;
  bool lost() const override { return failure_ != CL_SUCCESS; }
  void check_usable() const override;

  cl_context context() const { return context_.get(); }
  cl_device_id id() const { return device_; }

  /// PoCL aborts if a kernel runs twice at once and the later grid is the widest yet: it files the
  /// two under different entries of a cache, and releases the same one for both.
  bool must_keep_launches_apart() const { return is_pocl_; }

  /// Throws if the device is lost or belongs to a parent process.
  void enter() const {
    check_usable();
    if (lost()) lose(failure_);
  }
  /// Throws for any result but success. `action` completes "could not ...".
  void check(cl_int result, std::string_view action) const {
    if (result != CL_SUCCESS) throw_for(result, action);
  }
  /// Once a command has failed, the standard promises nothing of its whole context.
  [[noreturn]] void lose(cl_int failure) const;

  Owned<cl_command_queue> make_queue() const;
  Owned<cl_mem> make_buffer(std::size_t bytes) const;
  /// A command to take the time of, since some devices give a marker none.
  Owned<cl_event> stamp(cl_command_queue queue, cl_mem scratch) const;
  /// A tick of the device's clock should be a nanosecond, but is 125/3 on Apple silicon. The first
  /// call measures it, which takes some milliseconds.
  double nanoseconds_per_tick();

  const Api& api = opencl::api();

 private:
  class SpareQueue;

  [[noreturn]] void throw_for(cl_int result, std::string_view action) const;
  std::shared_ptr<Memory> allocate_pinned(std::size_t bytes);
  double measure_tick();

  const Owned<cl_context> context_;
  _cl_device_id* const device_;
  const DeviceProperties properties_;
  const std::size_t sub_buffer_alignment_;
  const std::size_t largest_buffer_;
  const bool is_pocl_;
  std::atomic<std::size_t> allocated_ = 0;
  std::atomic<double> nanoseconds_per_tick_ = 0;
  mutable std::atomic<cl_int> failure_ = CL_SUCCESS;

  SpinLock lock_;                                      // Guards `spare_queues_`.
  std::vector<Owned<cl_command_queue>> spare_queues_;  // For blocking transfers.
};

}  // namespace headrace::driver::opencl
