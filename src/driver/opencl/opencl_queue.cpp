// No command is ever held by a user event, or cancelled by one: what cannot start yet stays on the
// host. Commands are flushed with each marker, which the runtime records within a millisecond.

#ifdef HEADRACE_WITH_OPENCL

#include <cmath>
#include <mutex>
#include <utility>

#include "base/fail.hpp"
#include "driver/exit.hpp"
#include "driver/opencl/opencl_device.hpp"
#include "driver/opencl/opencl_function.hpp"
#include "driver/opencl/opencl_memory.hpp"

namespace headrace::driver::opencl {
namespace {

class OpenclMarker final : public Marker {
 public:
  OpenclMarker(std::shared_ptr<OpenclDevice> device, Owned<cl_event> event)
      : device_(std::move(device)), event_(std::move(event)) {}

  const OpenclDevice& device() const { return *device_; }
  cl_event event() const { return event_.get(); }

  bool finished() const override {
    device_->enter();
    cl_int status = CL_QUEUED;
    device_->check(device_->api.clGetEventInfo(event(), CL_EVENT_COMMAND_EXECUTION_STATUS,
                                               sizeof(status), &status, nullptr),
                   "report its progress");
    if (status < 0) device_->lose(status);
    return status == CL_COMPLETE;
  }

  void sleep() const noexcept override {
    cl_event awaited = event();
    device_->api.clWaitForEvents(1, &awaited);
  }

  std::chrono::nanoseconds elapsed_since(const Marker& start) const override {
    const auto ticks =
        static_cast<std::int64_t>(time() - static_cast<const OpenclMarker&>(start).time());
    return std::chrono::nanoseconds(
        std::llround(static_cast<double>(ticks) * device_->nanoseconds_per_tick()));
  }

 private:
  cl_ulong time() const {
    device_->enter();
    cl_ulong ticks = 0;
    device_->check(device_->api.clGetEventProfilingInfo(event(), CL_PROFILING_COMMAND_END,
                                                        sizeof(ticks), &ticks, nullptr),
                   "time an event, which needs a queue with CL_QUEUE_PROFILING_ENABLE");
    return ticks;
  }

  const std::shared_ptr<OpenclDevice> device_;
  const Owned<cl_event> event_;
};

class OpenclQueue final : public Queue {
 public:
  OpenclQueue(std::shared_ptr<OpenclDevice> device, const QueueOptions& options)
      : device_(std::move(device)),
        api_(device_->api),
        owned_(options.adopted != nullptr ? adopt(static_cast<cl_command_queue>(options.adopted))
                                          : device_->make_queue()),
        queue_(owned_.get()),
        scratch_(device_->make_buffer(sizeof(cl_uint))),
        non_blocking_(options.non_blocking),
        shares_the_host_(!is_gpu(api_, device_->id()) && !api_.debugger) {
    // A processor's driver finishes compiling a kernel when it comes to run it.
    if (shares_the_host_) exit_delay_.emplace([this] { return idle(); });
  }

  NativeHandle native_handle() const override { return queue_; }
  int priority() const override { return 0; }
  bool non_blocking() const override { return non_blocking_; }

  // The standard sets no limit, so this only bounds the memory that queued commands take.
  std::uint64_t depth() const override { return 16384; }
  std::uint64_t entries() const override { return commands_; }

  bool shares_the_host() const override { return shares_the_host_; }

  // Host memory that is not this device's own pinned memory may block the caller.
  bool try_copy(const Region& to, const Region& from) override {
    if (to.memory->device != device_ || from.memory->device != device_ ||
        (to.host() != nullptr && from.host() != nullptr)) {
      return false;
    }
    device_->enter();
    cl_int result = CL_SUCCESS;
    if (from.host() != nullptr) {
      result = api_.clEnqueueWriteBuffer(queue_, buffer_of(to), CL_FALSE, to.offset, from.size,
                                         from.host(), 0, nullptr, nullptr);
    } else if (to.host() != nullptr) {
      result = api_.clEnqueueReadBuffer(queue_, buffer_of(from), CL_FALSE, from.offset, from.size,
                                        to.host(), 0, nullptr, nullptr);
    } else {
      result = api_.clEnqueueCopyBuffer(queue_, buffer_of(from), buffer_of(to), from.offset,
                                        to.offset, from.size, 0, nullptr, nullptr);
    }
    queued(result, "queue a copy");
    return true;
  }

  void fill(const Region& region, std::uint64_t pattern, std::size_t width) override {
    device_->enter();
    queued(api_.clEnqueueFillBuffer(queue_, buffer_of(region), &pattern, width, region.offset,
                                    region.size, 0, nullptr, nullptr),
           "queue a fill");
  }

  void write_word(const Region& word, std::uint64_t value) override {
    fill(word, value, word.size);
  }

  void launch(const Function& function, const LaunchShape& shape,
              std::span<const detail::BoundArgument> arguments) override {
    const InCall call(*this);
    if (exit_delay_) refuse_if_exiting();
    static_cast<const OpenclFunction&>(function).launch(queue_, shape, arguments);
  }

  void run_native(const std::string& /*name*/,
                  const std::function<void(NativeHandle)>& function) override {
    device_->enter();
    const InCall call(*this);
    function(queue_);
  }

  std::shared_ptr<Marker> record(bool timed) override {
    device_->enter();
    const std::uint64_t covered = commands_;
    Owned<cl_event> event;
    // PoCL ties a real marker to every unfinished command, which costs more than they do.
    if (timed || shares_the_host()) {
      event = device_->stamp(queue_, scratch_.get());
      if (timed) ++commands_;
    } else {
      cl_event marker = nullptr;
      device_->check(api_.clEnqueueMarkerWithWaitList(queue_, 0, nullptr, &marker),
                     "record an event");
      event.reset(marker);
    }
    device_->check(api_.clFlush(queue_), "start its work");
    const auto marker = std::make_shared<OpenclMarker>(device_, std::move(event));
    Tail tail = {marker, covered + (timed ? 1 : 0)};  // The old one goes after the lock.
    const std::lock_guard guard(lock_);
    if (tail.covered >= tail_.covered) std::swap(tail, tail_);
    return marker;
  }

  bool try_wait(const Marker& marker) override {
    const auto* const ours = dynamic_cast<const OpenclMarker*>(&marker);
    if (ours == nullptr || &ours->device() != device_.get()) return false;
    device_->enter();
    cl_event event = ours->event();
    queued(api_.clEnqueueBarrierWithWaitList(queue_, 1, &event, nullptr), "queue a wait");
    return true;
  }

  // A queue cannot be asked, only its events. Polling adds no marker while the last is pending.
  bool finished() override {
    const std::uint64_t commands = commands_;
    std::unique_lock lock(lock_);
    const Tail tail = tail_;
    lock.unlock();
    if (tail.marker && !tail.marker->finished()) return false;
    return tail.covered >= commands || record(false)->finished();
  }

  void synchronize() override try {
    const std::shared_ptr<Marker> marker = record(false);
    do {
      marker->sleep();
    } while (!marker->finished());
  } catch (const Error&) {
    if (!device_->lost() && !api_.inherited()) api_.clFinish(queue_);
    throw;
  }

 private:
  /// The latest marker, and how many of the commands are before it.
  struct Tail {
    std::shared_ptr<Marker> marker;
    std::uint64_t covered = 0;
  };
  /// For calls that may queue something and then throw.
  struct InCall {
    explicit InCall(OpenclQueue& queue) : queue(queue) { queue.in_call_ = true; }
    ~InCall() {
      ++queue.commands_;
      queue.in_call_ = false;
    }
    OpenclQueue& queue;
  };

  bool idle() noexcept {
    try {
      return !in_call_ && finished();
    } catch (...) {
      return true;
    }
  }

  void queued(cl_int result, std::string_view action) {
    device_->check(result, action);
    ++commands_;
  }

  Owned<cl_command_queue> adopt(cl_command_queue queue) const {
    const auto query = api_.clGetCommandQueueInfo;
    if (info<cl_context>(query, queue, CL_QUEUE_CONTEXT) != device_->context()) {
      reject(
          "adopt_stream: the queue belongs to another OpenCL context; Context::adopt that first");
    }
    const auto properties = info<cl_command_queue_properties>(query, queue, CL_QUEUE_PROPERTIES);
    if ((properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
      reject("adopt_stream: a stream runs in order, but this queue is out-of-order");
    }
    device_->check(api_.clRetainCommandQueue(queue), "adopt a queue");
    return Owned<cl_command_queue>(queue);
  }

  const std::shared_ptr<OpenclDevice> device_;
  const Api& api_;
  const Owned<cl_command_queue> owned_;
  _cl_command_queue* const queue_;
  const Owned<cl_mem> scratch_;  // What stamps fill.
  const bool non_blocking_, shares_the_host_;
  std::atomic<std::uint64_t> commands_ = 0;  // Counted once they are in the queue.
  std::atomic<bool> in_call_ = false;
  SpinLock lock_;  // Guards `tail_`.
  Tail tail_;
  std::optional<ExitDelay> exit_delay_;  // Last, since it uses the others.
};

}  // namespace

std::unique_ptr<Queue> OpenclDevice::create_queue(const QueueOptions& options) {
  enter();
  return std::make_unique<OpenclQueue>(std::static_pointer_cast<OpenclDevice>(shared_from_this()),
                                       options);
}

}  // namespace headrace::driver::opencl

#endif
