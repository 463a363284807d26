#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace headrace::detail {

class Allocation;
class ContextState;
class EventState;
class KernelState;
class MonitorState;
class SignalState;
class StreamState;

/// The library's own way into the public handles.
struct Handles;

/// Lets a move-only callable go where `std::function` needs a copyable one.
template <class Function>
auto copyable(Function function) {
  if constexpr (std::is_copy_constructible_v<Function>) {
    return function;
  } else {
    return [shared = std::make_shared<Function>(std::move(function))](
               auto&&... arguments) -> std::invoke_result_t<Function&, decltype(arguments)...> {
      return (*shared)(std::forward<decltype(arguments)>(arguments)...);
    };
  }
}

}  // namespace headrace::detail
