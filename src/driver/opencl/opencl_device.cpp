#ifdef HEADRACE_WITH_OPENCL

#include "driver/opencl/opencl_device.hpp"

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "base/fail.hpp"
#include "driver/opencl/opencl_memory.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver::opencl {
namespace {

bool is_shortage(cl_int result) {
  return result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY ||
         result == CL_OUT_OF_RESOURCES;
}

ErrorCode code_of(cl_int result) {
  if (is_shortage(result)) return ErrorCode::out_of_memory;
  if (result == CL_PROFILING_INFO_NOT_AVAILABLE) return ErrorCode::unsupported;
  if (result == CL_DEVICE_NOT_AVAILABLE) return ErrorCode::unavailable;
  // The codes from CL_INVALID_VALUE downwards each refuse one call.
  const bool refusal = result <= CL_INVALID_VALUE || result == CL_MISALIGNED_SUB_BUFFER_OFFSET ||
                       result == CL_MEM_COPY_OVERLAP;
  return refusal ? ErrorCode::invalid_argument : ErrorCode::internal;
}

}  // namespace

/// Each blocking call has a queue to itself, so that reading a word never waits for a large copy.
class OpenclDevice::SpareQueue {
 public:
  explicit SpareQueue(OpenclDevice& device) : device_(device) {
    device.enter();
    std::unique_lock lock(device.lock_);
    if (device.spare_queues_.empty()) {
      lock.unlock();
      queue_ = device.make_queue();
    } else {
      queue_ = std::move(device.spare_queues_.back());
      device.spare_queues_.pop_back();
    }
  }
  ~SpareQueue() {
    const std::lock_guard guard(device_.lock_);
    device_.spare_queues_.push_back(std::move(queue_));
  }

  cl_command_queue get() const { return queue_.get(); }

 private:
  OpenclDevice& device_;
  Owned<cl_command_queue> queue_;
};

OpenclDevice::OpenclDevice(Owned<cl_context> context, cl_device_id device, std::size_t index)
    : context_(std::move(context)),
      device_(device),
      properties_(query_properties(device, index)),
      sub_buffer_alignment_(std::max<std::size_t>(
          info<cl_uint>(api.clGetDeviceInfo, device, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8, 1)),
      largest_buffer_(info<cl_ulong>(api.clGetDeviceInfo, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE)),
      is_pocl_(info_text(api.clGetDeviceInfo, device, CL_DEVICE_VERSION).find("PoCL") !=
               std::string::npos) {}

std::size_t OpenclDevice::alignment() const {
  return std::max<std::size_t>(sub_buffer_alignment_, 256);
}

void OpenclDevice::check_usable() const {
  if (api.inherited()) fail_in_forked_child(properties_.id, "OpenCL");
}

void OpenclDevice::lose(cl_int failure) const {
  failure_ = failure;
  fail_as_lost(properties_.id, "a command failed with " + describe(failure));
}

void OpenclDevice::throw_for(cl_int result, std::string_view action) const {
  // Our queues are always valid, but some drivers report an earlier fault as an invalid queue.
  if (result == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST ||
      result == CL_INVALID_COMMAND_QUEUE) {
    lose(result);
  }
  fail(code_of(result), "{} could not {}: {}", properties_.id, action, describe(result));
}

Owned<cl_command_queue> OpenclDevice::make_queue() const {
  cl_int result = CL_SUCCESS;
  Owned<cl_command_queue> queue(
      api.clCreateCommandQueue(context(), device_, CL_QUEUE_PROFILING_ENABLE, &result));
  check(result, "create a queue");
  return queue;
}

Owned<cl_mem> OpenclDevice::make_buffer(std::size_t bytes) const {
  cl_int result = CL_SUCCESS;
  Owned<cl_mem> buffer(api.clCreateBuffer(context(), CL_MEM_READ_WRITE, bytes, nullptr, &result));
  check(result, "allocate memory");
  return buffer;
}

std::shared_ptr<Memory> OpenclDevice::allocate(std::size_t bytes, MemoryKind kind) {
  enter();
  if (bytes > largest_buffer_) return nullptr;
  if (kind == MemoryKind::pinned) return allocate_pinned(bytes);
  // Drivers commit memory at its first use, too late for the pool to make room. So it is counted.
  if (allocated_ + bytes > properties_.total_memory.value_or(allocated_ + bytes)) return nullptr;
  cl_int result = CL_SUCCESS;
  Owned<cl_mem> buffer(api.clCreateBuffer(context(), CL_MEM_READ_WRITE, bytes, nullptr, &result));
  if (is_shortage(result)) return nullptr;
  check(result, "allocate memory");
  auto memory = std::make_shared<OpenclMemory>(*this, std::move(buffer), bytes);
  memory->release = [this, bytes] { allocated_ -= bytes; };
  allocated_ += bytes;
  return memory;
}

std::shared_ptr<Memory> OpenclDevice::allocate_pinned(std::size_t bytes) {
  const SpareQueue queue(*this);
  // Nothing is promised of where a mapping starts.
  std::size_t room = bytes + alignment();
  cl_int result = CL_SUCCESS;
  const std::shared_ptr<_cl_mem> buffer = Owned<cl_mem>(api.clCreateBuffer(
      context(), CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, room, nullptr, &result));
  void* mapping = nullptr;
  if (result == CL_SUCCESS) {
    mapping = api.clEnqueueMapBuffer(queue.get(), buffer.get(), CL_TRUE, CL_MAP_READ | CL_MAP_WRITE,
                                     0, room, 0, nullptr, nullptr, &result);
  }
  if (is_shortage(result) || result == CL_MAP_FAILURE || result == CL_INVALID_BUFFER_SIZE) {
    return nullptr;
  }
  check(result, "allocate pinned memory");

  auto memory = std::make_shared<Memory>();
  memory->device = shared_from_this();
  memory->handle = mapping;
  memory->host = static_cast<std::byte*>(std::align(alignment(), bytes, memory->handle, room));
  memory->size = bytes;
  memory->release = [this, buffer, mapping] {
    if (process_is_exiting()) return;
    try {
      const SpareQueue own(*this);
      api.clEnqueueUnmapMemObject(own.get(), buffer.get(), mapping, 0, nullptr, nullptr);
      api.clFlush(own.get());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device keeps its mapping.
    }
  };
  return memory;
}

std::shared_ptr<Memory> OpenclDevice::wrap(NativeHandle handle, std::size_t bytes) {
  enter();
  auto* const buffer = static_cast<cl_mem>(handle);
  if (buffer != nullptr) {
    const auto query = api.clGetMemObjectInfo;
    if (info<cl_context>(query, buffer, CL_MEM_CONTEXT) != context()) {
      reject(
          "wrap_memory: the cl_mem belongs to another OpenCL context; Context::adopt that first");
    }
    if (info<cl_mem_object_type>(query, buffer, CL_MEM_TYPE) != CL_MEM_OBJECT_BUFFER) {
      reject("wrap_memory: the cl_mem is not a buffer");
    }
    if (const auto size = info<std::size_t>(query, buffer, CL_MEM_SIZE); size < bytes) {
      reject("wrap_memory: {} bytes do not fit in a cl_mem of {} bytes", bytes, size);
    }
    check(api.clRetainMemObject(buffer), "keep foreign memory");
  }
  return std::make_shared<OpenclMemory>(*this, Owned<cl_mem>(buffer), bytes);
}

void OpenclDevice::read(const Region& from, void* to) {
  const SpareQueue queue(*this);
  check(api.clEnqueueReadBuffer(queue.get(), buffer_of(from), CL_TRUE, from.offset, from.size, to,
                                0, nullptr, nullptr),
        "copy to the host");
}

// A blocking write promises only that the source has been read, not that other queues see it.
void OpenclDevice::write(const Region& to, const void* from) {
  const SpareQueue queue(*this);
  check(api.clEnqueueWriteBuffer(queue.get(), buffer_of(to), CL_FALSE, to.offset, to.size, from, 0,
                                 nullptr, nullptr),
        "copy from the host");
  const cl_int result = api.clFinish(queue.get());
  if (result != CL_SUCCESS) api.clFinish(queue.get());  // The caller may free the source next.
  check(result, "copy from the host");
}

Owned<cl_event> OpenclDevice::stamp(cl_command_queue queue, cl_mem scratch) const {
  const cl_uint zero = 0;
  cl_event event = nullptr;
  check(api.clEnqueueFillBuffer(queue, scratch, &zero, sizeof(zero), 0, sizeof(zero), 0, nullptr,
                                &event),
        "record an event");
  return Owned<cl_event>(event);
}

double OpenclDevice::nanoseconds_per_tick() {
  if (nanoseconds_per_tick_ == 0) nanoseconds_per_tick_ = measure_tick();
  return nanoseconds_per_tick_;
}

// The host's time between two stamps is known only to lie between two bounds. The device is
// believed unless even the lower one contradicts it, so a busy machine cannot spoil a good clock.
double OpenclDevice::measure_tick() {
  constexpr auto baseline = std::chrono::milliseconds(10);
  struct Reading {
    Clock::time_point before, after;
    cl_ulong ticks = 0;
  };
  const SpareQueue queue(*this);
  const Owned<cl_mem> scratch = make_buffer(sizeof(cl_uint));
  const auto take_reading = [&] {
    Reading reading = {.before = Clock::now()};
    const Owned<cl_event> event = stamp(queue.get(), scratch.get());
    check(api.clFinish(queue.get()), "read its clock");
    reading.after = Clock::now();
    reading.ticks =
        info<cl_ulong>(api.clGetEventProfilingInfo, event.get(), CL_PROFILING_COMMAND_END);
    return reading;
  };
  take_reading();  // The first also commits the buffer.
  const Reading first = take_reading();
  std::this_thread::sleep_for(baseline);
  const Reading second = take_reading();
  if (second.ticks <= first.ticks) return 1;
  const auto per_tick = [&](Clock::duration time) {
    return std::chrono::duration<double, std::nano>(time).count() /
           static_cast<double>(second.ticks - first.ticks);
  };
  const double least = per_tick(second.before - first.after);
  return least < 2 ? 1 : (least + per_tick(second.after - first.before)) / 2;
}

}  // namespace headrace::driver::opencl

#endif
