#pragma once

// The driver's objects. One mutex guards them all: a `Call` holds it, and so does running work,
// except inside an `Unlocked`.

#include <cuda.h>
#include <cudaTypedefs.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <type_traits>
#include <vector>

#include "stand_in/driver/controls.hpp"

namespace stand_in {

struct Stream;

/// The place after a stream's first `count` entries.
struct Point {
  std::shared_ptr<Stream> stream;
  std::uint64_t count = 0;

  bool passed() const;
};

/// One entry of a stream.
struct Work {
  std::function<void()> run;
  std::function<bool()> ready = {};  ///< For a wait on a value.
  /// Called each time that it enters a stream, which in a graph is at each launch.
  std::function<void(Stream&)> on_submit = {};
  std::vector<Point> after = {};
  bool survives_faults = false;
  bool is_callback = false;
  bool can_be_captured = true;
};

struct Context {
  int device = 0;
  int references = 0;
  CUresult fault = CUDA_SUCCESS;
  std::shared_ptr<Stream> legacy;
  std::set<const Context*> peers;  ///< Whose memory it has been given access to.
  std::size_t events = 0, event_capacity = 0;
  Point last_submitted;
};

struct Capture {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::vector<Work> nodes = {};
  bool invalidated = false;
};

struct Stream : std::enable_shared_from_this<Stream> {
  Context* context = nullptr;
  unsigned flags = 0;
  int priority = 0;
  std::deque<Work> queue;  ///< The first may be running.
  std::uint64_t completed = 0;
  bool running = false;
  std::vector<Point> known;  ///< The unpassed points of other streams that its end is after.
  std::optional<Capture> capture;

  Point end() { return {shared_from_this(), completed + queue.size()}; }
  bool is_after(const Point& point) const;
  void learn(const Point& point);
};

/// Live objects of one kind. A handle is never used twice, so a stale one is always caught.
template <class Handle, class Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<Object> object) {
    last_ += 16;
    return objects_.emplace(reinterpret_cast<Handle>(last_), std::move(object)).first->first;
  }
  const std::shared_ptr<Object>& at(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end())
      violation("%p is not a live %s", static_cast<void*>(handle), kind_);
    return found->second;
  }
  std::shared_ptr<Object> remove(Handle handle) {
    std::shared_ptr<Object> object = at(handle);
    objects_.erase(handle);
    return object;
  }
  const std::map<Handle, std::shared_ptr<Object>>& all() const { return objects_; }

 private:
  const char* const kind_;
  std::uintptr_t last_ = 0x1000;
  std::map<Handle, std::shared_ptr<Object>> objects_;
};

/// Never destroyed, since threads use it during exit.
template <class T, class... Arguments>
T& forever(Arguments... arguments) {
  static auto* const instance = new T(arguments...);
  return *instance;
}

struct Driver {
  std::mutex mutex;
  std::condition_variable progressed;  ///< Work has finished, or the driver's lock has come free.
  std::condition_variable submitted;
  bool initialized = false;
  bool draining = false;  ///< A call waits for the device, and holds up every other call.
  std::uint64_t finished = 0;
  std::vector<std::shared_ptr<Stream>> busy;  ///< The streams that have entries.
  Handles<CUcontext, Context> contexts{"context"};
  Handles<CUstream, Stream> streams{"stream"};
};
inline Driver& driver() { return forever<Driver>(); }

/// Set while a thread runs a host function or a stream callback.
extern thread_local bool in_callback;
/// The stream that this thread is capturing.
extern thread_local Stream* capturing;
extern thread_local CUstreamCaptureMode capture_mode;
std::vector<CUcontext>& context_stack();

/// One call from the application. The functions below throw a `CUresult` to refuse it.
class Call {
 public:
  explicit Call(const char* name);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { driver().mutex.unlock(); }

  static const char* name();
};

struct Unlocked {
  Unlocked() { driver().mutex.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { driver().mutex.lock(); }
};

inline void require(bool condition, CUresult otherwise = CUDA_ERROR_INVALID_VALUE) {
  if (!condition) throw otherwise;
}
/// Throws its fault, if it has one.
Context& current_context();
void require_current(const Context* owner, const char* kind);
/// A stream of the current context.
Stream& stream_of(CUstream handle);
/// For a call that CUDA calls potentially unsafe. By the thread's mode, it ruins a capture that
/// this thread has begun, or another's global one.
void forbid_in_capture();
/// For a call that waits for a whole context, which ruins every capture in it whatever the modes.
void forbid_captures_in(const Context& context);
/// Blocks the call, and reports a deadlock if nothing finishes for too long.
void block_until(const char* what, const std::function<bool()>& done);
/// For a call that a real driver may hold until the context is idle. The harshest mode does.
void may_drain();
bool is_idle(const Context& context);

/// Queues or captures the work.
void submit(Stream& stream, Work work);
void start_executors();

// The work of a graph's nodes, checked as a launch or a fill would be.
Work kernel_work(const CUDA_KERNEL_NODE_PARAMS_v2& launch);
Work fill_work(const CUDA_MEMSET_NODE_PARAMS_v1& fill);

/// What `cuGetProcAddress` hands out.
struct Served {
  Served(const char* name, int version, void* address);
};

template <class Function, Function* function, const char* name>
struct Entry;

template <class... Arguments, CUresult (*function)(Arguments...), const char* name>
struct Entry<CUresult(Arguments...), function, name> {
  static CUresult call(Arguments... arguments) {
    try {
      const Call guard(name);
      return function(arguments...);
    } catch (CUresult refusal) {
      return refusal;
    }
  }
};

}  // namespace stand_in

/// Begins the definition of a driver function, which must have that version's signature.
#define CUDA_FUNCTION(function, version)                                                         \
  using Type_##function = std::remove_pointer_t<PFN_##function##_v##version>;                    \
  Type_##function serve_##function;                                                              \
  constexpr char name_##function[] = #function;                                                  \
  const Served served_##function(                                                                \
      #function, version,                                                                        \
      reinterpret_cast<void*>(Entry<Type_##function, serve_##function, name_##function>::call)); \
  CUresult serve_##function
