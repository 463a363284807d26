#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/spin.hpp"
#include "driver/cuda/api.hpp"
#include "driver/cuda/releases.hpp"
#include "driver/device.hpp"

namespace headrace::driver::cuda {

/// Those properties that can be read without a context.
DeviceProperties query_properties(int ordinal);
/// 90 for compute capability 9.0, and 0 if the driver does not say.
int architecture_of(int ordinal);

inline CUdeviceptr address_of(const Region& region) {
  return reinterpret_cast<CUdeviceptr>(region.memory->handle) + region.offset;
}

/// One CUDA context, which somebody else keeps alive.
class CudaDevice final : public Device {
 public:
  /// Goes around all calls. It makes the context current, and leaves the thread as it found it:
  /// other libraries keep their choice of device there.
  class Scope {
   public:
    explicit Scope(const CudaDevice& device);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    const BesideCaptures beside_;
    const Api* pushed_ = nullptr;
  };

  CudaDevice(int ordinal, CUcontext context, bool adopted);
  ~CudaDevice() override;

  const DeviceProperties& properties() const override { return properties_; }
  std::optional<std::size_t> free_memory() const override;
  NativeHandle native_handle() const override { return context_; }
  Sensors read_sensors() const override;
  std::size_t alignment() const override { return 256; }
  std::shared_ptr<Memory> allocate(std::size_t bytes, MemoryKind kind) override;
  std::shared_ptr<Memory> wrap(NativeHandle handle, std::size_t bytes) override;
  bool can_address(const Memory& memory) const override;
  bool can_write_word(std::size_t width) const override { return width == 4 || wide_words_; }
  void read(const Region& from, void* to) override;
  void write(const Region& to, const void* from) override;
  std::unique_ptr<Queue> create_queue(const QueueOptions& options) override;
  bool has_code(const KernelSource& source) const override { return !source.cuda.empty(); }
  std::unique_ptr<Function> build(const std::string& name, const KernelSource& source) override;
  std::size_t library_workspace() const override;
  std::unique_ptr<LibraryKernel> prepare_gemm(const GemmShape& shape) override;
  std::unique_ptr<LibraryKernel> prepare_convolution(const ConvolutionShape& shape) override;
  bool can_replay() const override { return true; }
  std::unique_ptr<Replay> make_replay(const std::function<void(Launcher&)>& work) override;
  bool lost() const override { return lost_; }
  void check_usable() const override;

  /// Throws for any result but success. `action` completes "could not ...".
  void check(CUresult result, std::string_view action) const {
    if (result != CUDA_SUCCESS) throw_for(result, action);
  }
  /// For destructors: failure is ignored, since the driver may be shutting down or be a parent's.
  void quietly(const std::function<void()>& calls) const noexcept;
  /// As `quietly`, for a call that may wait for the whole device: it is made once that is idle.
  void release_when_idle(std::size_t bytes, std::function<void()> call) const noexcept;
  Releases& releases() const { return *releases_; }
  /// Lets copies with `peer` go straight over the bus, where the two can reach each other.
  void reach(const CudaDevice& peer) const;
  int attribute(CUdevice_attribute attribute) const;

  /// Asks twice, since the caller may free what the stream uses next. Only a fault fails again.
  CUresult wait_for(CUstream stream) const;

  /// Events are recycled, which costs less than creating them. The context must be current.
  CUevent take_event(bool timed);
  /// Makes events ahead of need, since the driver may wait for the device to make room for more.
  void stock_events(std::size_t count);
  void return_event(CUevent event, bool timed) noexcept;

  const Api& api;

 private:
  [[noreturn]] void throw_for(CUresult result, std::string_view action) const;
  const Api& usable_api() const;
  CUevent create_event(bool timed) const;
  void copy_and_wait(CUdeviceptr to, CUdeviceptr from, std::size_t bytes);

  const int ordinal_;
  CUctx_st* const context_;
  const bool adopted_;
  const std::uint32_t generation_ = process_generation();
  DeviceProperties properties_;
  const int architecture_ = architecture_of(ordinal_);
  const bool wide_words_ = attribute(CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) != 0;
  const std::shared_ptr<Releases> releases_ = std::make_shared<Releases>();
  mutable std::atomic<bool> lost_ = false;

  SpinLock lock_;                                     // Guards the spares.
  std::array<std::vector<CUevent>, 2> spare_events_;  // Without timing, and with.
  std::vector<CUstream> spare_streams_;               // For blocking transfers.
};

}  // namespace headrace::driver::cuda
