#pragma once

#include <memory>

namespace headrace {

/// Carries what the thread that completes a future knows to the threads that see it ready.
struct FutureTracer {
  std::shared_ptr<const void> (*capture)();
  void (*learn)(const std::shared_ptr<const void>& history);
};

/// Traces every future that is completed from now on. The tracer must never be destroyed.
void trace_futures(const FutureTracer& tracer) noexcept;

}  // namespace headrace
