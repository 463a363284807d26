#include "runtime/access.hpp"

#include <utility>

#include "base/worker_pool.hpp"
#include "driver/cpu/cpu_device.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/memory/allocation.hpp"
#include "runtime/memory/pool.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {

using detail::Handles;

Buffer allocate_idle(const Context& context, std::size_t bytes) {
  const auto& state = Handles::state(context);
  return detail::Allocation::from_pool(state, state->pool(), bytes, nullptr);
}

Buffer allocate_idle_pinned(const Context& context, std::size_t bytes) {
  const auto& state = Handles::state(context);
  return detail::Allocation::from_pool(state, state->pinned_pool(), bytes, nullptr);
}

Buffer wrap_host_memory(void* address, std::size_t bytes, std::shared_ptr<void> owner) {
  const std::shared_ptr<driver::Memory> memory = driver::cpu_device()->wrap(address, bytes);
  memory->release = [owner = std::move(owner)] {};
  return detail::Allocation::from_memory(nullptr, memory, false);
}

std::byte* host_address(const Buffer& buffer) {
  return buffer ? region_of(buffer).host() : nullptr;
}

driver::Region region_of(const Buffer& buffer) {
  if (!buffer) return {};
  return Handles::allocation(buffer)->region(Handles::offset(buffer), buffer.size());
}

const std::shared_ptr<driver::Device>& device_of(const Context& context) {
  return Handles::state(context)->device();
}

void keep_with(const Context& context, std::shared_ptr<void> cache) {
  Handles::state(context)->keep(std::move(cache));
}

std::uint64_t submitted_to(const Stream& stream) { return Handles::state(stream)->submitted(); }

void refuse_wait_for_later_work(const Stream& stream) {
  const auto& state = Handles::state(stream);
  if (detail::StreamState::running_here() != state.get()) return;
  detail::ProgressPoint{state->progress(), state->submitted() + 1}.refuse_self_wait();
}

std::size_t worker_count(const Context& context) {
  const std::shared_ptr<WorkerShare>& share = Handles::state(context)->worker_share();
  return share ? share->limit : 1;
}

}  // namespace headrace
