// Stream's queries and waits. Each kind of work defines its own methods beside its operation.

#include "headrace/stream.hpp"

#include "runtime/context_state.hpp"
#include "runtime/event_state.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace {

Context Stream::context() const {
  return detail::Handles::context(state_->context().shared_from_this());
}

const std::string& Stream::name() const { return state_->name(); }
int Stream::priority() const { return state_->priority(); }
bool Stream::non_blocking() const { return state_->non_blocking(); }

NativeHandle Stream::native_handle() const {
  return state_->queue() != nullptr ? state_->queue()->native_handle() : nullptr;
}

Buffer Stream::allocate(std::size_t bytes) const {
  detail::ContextState& context = state_->context();
  context.check_open();
  if (state_->queue() != nullptr) state_->device().check_usable();
  return detail::Allocation::from_pool(context.shared_from_this(), context.pool(), bytes,
                                       state_->progress().get());
}

bool Stream::finished() const {
  const detail::ProgressPoint end = state_->end();
  end.catch_up();
  if (!end.poll()) return false;
  detail::races::caller_saw(end);
  return true;
}

std::size_t Stream::pending() const {
  detail::ProgressPoint{state_->progress(), state_->progress()->announced}.catch_up();
  // In this order the difference cannot be negative.
  const std::uint64_t completed = state_->progress()->completed.value();
  return state_->final_end().sequence - completed;
}

void Stream::synchronize() const { synchronize_for({}); }

bool Stream::synchronize_for(Timeout limit) const {
  const detail::ProgressPoint end = state_->end();
  if (!end.wait(limit)) return false;
  detail::races::caller_saw(end);
  state_->error().throw_if_failed();
  return true;
}

Future<void> Stream::when_room() const {
  detail::ProgressPoint room = state_->end();
  const std::size_t limit = state_->max_pending();
  room.sequence = limit != 0 && room.sequence >= limit ? room.sequence - limit + 1 : 0;
  const Promise<void> promise;
  Future<void> future = promise.future();
  detail::observe_point(future.core(), room);
  room.when_passed([promise] { promise.set_value(); });
  return future;
}

Status Stream::status() const { return state_->error(); }
void Stream::clear_error() const { state_->clear_error(); }

}  // namespace headrace
