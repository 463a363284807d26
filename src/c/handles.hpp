#pragma once

// What each handle of the C API stands for, and the table of those that are live.

#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <variant>
#include <vector>

#include "headrace/headrace.hpp"

#define HR_API HEADRACE_EXPORTED
#include "headrace/headrace.h"

namespace headrace::c {

struct Failure {
  ErrorCode code;
  std::string message;
};

using Bytes = std::vector<std::byte>;
using Tokens = std::vector<std::int64_t>;
using AnyFuture =
    std::variant<Future<void>, Run, Future<Bytes>, Future<Tokens>, Future<std::vector<float>>,
                 Future<std::optional<std::int64_t>>, Future<HealthReport>>;

class Loop;

struct StopToken {
  std::stop_token token;
  std::stop_source source{std::nostopstate};  ///< Has no state if the token can only be read.
};

/// A `ValueInfo` in the arrays that `hr_port` points to.
struct Port {
  ValueInfo info;
  std::vector<std::int64_t> sizes;
  std::vector<const char*> size_names;
};

/// For objects that a function lends pointers into, and that are too large to copy for each call.
template <class T>
using Shared = std::shared_ptr<const T>;

template <class Handle>
struct Kind;

#define HEADRACE_HANDLE(handle, ...)             \
  template <>                                    \
  struct Kind<handle> {                          \
    using Object = __VA_ARGS__;                  \
    static constexpr const char* name = #handle; \
  }

HEADRACE_HANDLE(hr_assignment, Node);
HEADRACE_HANDLE(hr_buffer, Buffer);
HEADRACE_HANDLE(hr_context, Context);
HEADRACE_HANDLE(hr_devices, Shared<std::vector<DeviceProperties>>);
HEADRACE_HANDLE(hr_event, Event);
HEADRACE_HANDLE(hr_executable, Executable);
HEADRACE_HANDLE(hr_execution, ExecutionContext);
HEADRACE_HANDLE(hr_future, AnyFuture);
HEADRACE_HANDLE(hr_generation, Generation);
HEADRACE_HANDLE(hr_graph, Graph);
HEADRACE_HANDLE(hr_kernel, Kernel);
HEADRACE_HANDLE(hr_language_model, LanguageModel);
HEADRACE_HANDLE(hr_loop, std::shared_ptr<Loop>);
HEADRACE_HANDLE(hr_monitor, Monitor);
HEADRACE_HANDLE(hr_ports, Shared<std::vector<Port>>);
HEADRACE_HANDLE(hr_promise, Promise<void>);
HEADRACE_HANDLE(hr_report, Shared<PerformanceReport>);
HEADRACE_HANDLE(hr_results, Shared<Results>);
HEADRACE_HANDLE(hr_sequence, TokenSequence);
HEADRACE_HANDLE(hr_signal, Signal);
HEADRACE_HANDLE(hr_span, OperationHandle);
HEADRACE_HANDLE(hr_status, Shared<Failure>);
HEADRACE_HANDLE(hr_stop_token, StopToken);
HEADRACE_HANDLE(hr_stream, Stream);
HEADRACE_HANDLE(hr_tensor, Tensor);
HEADRACE_HANDLE(hr_text, Shared<std::string>);
HEADRACE_HANDLE(hr_value, Value);

#undef HEADRACE_HANDLE

template <class Handle>
using ObjectOf = typename Kind<Handle>::Object;

/// Gives a new handle, with one reference.
void* add_handle(const char* kind, std::shared_ptr<const void> object);
/// Throws `BadArgument` unless the handle is live and of that kind.
std::shared_ptr<const void> find_handle(const char* kind, const void* handle);
/// As that, but null instead of an error.
std::shared_ptr<const void> try_find_handle(const char* kind, const void* handle) noexcept;

/// A reference to a status that needs no memory of its own.
hr_status* status_for_no_memory() noexcept;

template <class Handle>
Handle* make_handle(ObjectOf<Handle> object) {
  return static_cast<Handle*>(
      add_handle(Kind<Handle>::name, std::make_shared<ObjectOf<Handle>>(std::move(object))));
}

/// Keeps the handle's object, so another thread may release the handle during the call.
template <class Handle>
Shared<ObjectOf<Handle>> hold(Handle* handle) {
  return std::static_pointer_cast<const ObjectOf<Handle>>(find_handle(Kind<Handle>::name, handle));
}

/// A copy of the handle's object.
template <class Handle>
ObjectOf<Handle> get(Handle* handle) {
  return *hold(handle);
}

template <class Handle>
std::optional<ObjectOf<Handle>> get_optional(Handle* handle) {
  if (handle == nullptr) return {};
  return get(handle);
}

template <class T>
Shared<T> share(T object) {
  return std::make_shared<const T>(std::move(object));
}

struct ReleaseHandle {
  void operator()(void* handle) const noexcept { hr_release(handle); }
};
template <class Handle>
using Owned = std::unique_ptr<Handle, ReleaseHandle>;

/// A handle to lend to a function of the application's.
template <class Handle>
Owned<Handle> lend(ObjectOf<Handle> object) {
  return Owned<Handle>(make_handle<Handle>(std::move(object)));
}

}  // namespace headrace::c
