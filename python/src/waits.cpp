#include "waits.hpp"

#include "interpreter.hpp"
#include "runtime/diagnosis/races.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::python {

// Repeating the public call would take in each time what other threads have submitted meanwhile,
// and might never end.
bool synchronize(std::span<const Stream> streams, Timeout limit) {
  std::vector<detail::ProgressPoint> ends;
  for (const Stream& stream : streams) {
    ends.emplace_back(detail::Handles::state(stream)->end()).refuse_self_wait();
  }
  const auto all_passed = [&](Timeout slice) {
    const Timeout::Clock::time_point deadline = slice.deadline();
    for (; !ends.empty(); ends.pop_back()) {
      if (!ends.back().wait(deadline - Timeout::Clock::now())) return false;
      detail::races::caller_saw(ends.back());
    }
    return true;
  };
  if (!wait_interruptibly(all_passed, limit)) return false;
  for (const Stream& stream : streams) stream.status().throw_if_failed();
  return true;
}

Tensor allocate_tensor(const Stream& stream, DType dtype, const Shape& shape) {
  const WithoutGil unlocked;
  return Tensor::empty(stream, dtype, shape);
}

}  // namespace headrace::python
