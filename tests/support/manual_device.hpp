#pragma once

// A device with queues, which does its work only when a test tells it to.

#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>

#include "driver/cpu/cpu_device.hpp"
#include "driver/cpu/cpu_jobs.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"

namespace headrace::test {

class ManualDevice final : public driver::Device {
 public:
  explicit ManualDevice(std::string name = {})
      : properties_{.id = "manual", .kind = DeviceKind::opencl, .name = std::move(name)} {}

  Context make_context(const ContextOptions& options = {}) {
    return detail::Handles::context(detail::ContextState::create(shared_from_this(), options));
  }

  /// Does all the work that has been queued, and from now on does new work at once.
  void run() {
    const std::lock_guard guard(mutex_);
    running_ = true;
    for (; !work_.empty(); work_.pop_front()) work_.front()();
  }

  void lose() { lost_ = true; }

  bool lost() const override { return lost_; }
  const DeviceProperties& properties() const override { return properties_; }
  std::optional<std::size_t> free_memory() const override { return {}; }
  NativeHandle native_handle() const override { return nullptr; }
  std::size_t alignment() const override { return 256; }
  std::shared_ptr<driver::Memory> allocate(std::size_t bytes, driver::MemoryKind kind) override {
    const auto backing = driver::cpu_device()->allocate(bytes, kind);
    const auto memory = wrap(backing->handle, bytes);
    memory->release = [backing] {};
    return memory;
  }
  std::shared_ptr<driver::Memory> wrap(NativeHandle handle, std::size_t bytes) override {
    const auto memory = driver::cpu_device()->wrap(handle, bytes);
    memory->device = shared_from_this();
    return memory;
  }
  bool can_address(const driver::Memory&) const override { return true; }
  void read(const driver::Region& from, void* to) override {
    std::memcpy(to, from.host(), from.size);
  }
  void write(const driver::Region& to, const void* from) override {
    std::memcpy(to.host(), from, to.size);
  }
  std::unique_ptr<driver::Queue> create_queue(const driver::QueueOptions&) override {
    return std::make_unique<Queue>(*this);
  }
  /// Whatever its source says, a kernel sets all the bytes that it writes to 1.
  bool has_code(const KernelSource& source) const override { return !source.opencl.empty(); }
  std::unique_ptr<driver::Function> build(const std::string&, const KernelSource&) override {
    return std::make_unique<driver::Function>();
  }

  std::atomic<int> marker_waits = 0;
  std::atomic<int> records = 0;  ///< Asking whether a queue has finished counts as one.
  std::atomic<bool> drops_copies = false, refuses_launches = false;

 private:
  struct Marker final : driver::Marker {
    bool finished() const override { return reached; }
    std::chrono::nanoseconds elapsed_since(const driver::Marker&) const override { return {}; }
    std::atomic<bool> reached = false;
  };

  // All queues share one list, so work always runs after the markers that it waits for.
  struct Queue final : driver::Queue {
    explicit Queue(ManualDevice& device) : device(device) {}

    NativeHandle native_handle() const override { return nullptr; }
    int priority() const override { return 0; }
    bool non_blocking() const override { return true; }
    std::uint64_t depth() const override { return 448; }
    bool try_copy(const driver::Region& to, const driver::Region& from) override {
      if (!device.drops_copies) device.add([=] { std::memcpy(to.host(), from.host(), to.size); });
      return true;
    }
    void fill(const driver::Region& to, std::uint64_t pattern, std::size_t width) override {
      device.add([=] { driver::fill_bytes({to.host(), to.size}, pattern, width); });
    }
    void write_word(const driver::Region& word, std::uint64_t value) override {
      device.add([=] { driver::store_word(word, value); });
    }
    void launch(const driver::Function&, const LaunchShape&,
                std::span<const detail::BoundArgument> arguments) override {
      if (device.refuses_launches)
        throw Error(ErrorCode::invalid_argument, "the launch is refused");
      for (const detail::BoundArgument& argument : arguments) {
        if (argument.access != Access::in) fill(argument.region, 1, 1);
      }
    }
    void run_native(const std::string&, const std::function<void(NativeHandle)>& call) override {
      call(nullptr);
    }
    std::shared_ptr<driver::Marker> record(bool) override {
      ++device.records;
      const auto marker = std::make_shared<Marker>();
      device.add([marker] { marker->reached = true; });
      return marker;
    }
    bool try_wait(const driver::Marker&) override {
      ++device.marker_waits;
      return true;
    }
    bool finished() override { return record(false)->finished(); }
    void synchronize() override { device.run(); }

    ManualDevice& device;
  };

  void add(std::function<void()> work) {
    if (lost_) throw Error(ErrorCode::device_lost, "the device has faulted");
    const std::lock_guard guard(mutex_);
    running_ ? work() : work_.push_back(std::move(work));
  }

  const DeviceProperties properties_;
  std::atomic<bool> lost_ = false;
  std::mutex mutex_;  // Guards the members below.
  std::deque<std::function<void()>> work_;
  bool running_ = false;
};

}  // namespace headrace::test
