#include "runtime/tensor_state.hpp"

#include "base/fail.hpp"
#include "base/locks.hpp"
#include "runtime/access.hpp"
#include "runtime/diagnosis/races.hpp"
#include "runtime/event_state.hpp"
#include "runtime/handles.hpp"

namespace headrace::detail {
namespace {

bool is_left_in_parent(const Event& event) {
  const ProgressPoint& point = Handles::state(event)->point;
  return !point.passed() && point.progress->generation != process_generation();
}

}  // namespace

Mutex& use_order_mutex() {
  static constinit Mutex mutex;
  return mutex;
}

void UseOrder::append_writer(std::vector<Event>& events) const {
  if (writer_ && !is_left_in_parent(writer_)) events.push_back(writer_);
}

void UseOrder::append_users(std::vector<Event>& events) const {
  append_writer(events);
  for (const Event& reader : readers_) {
    if (!is_left_in_parent(reader)) events.push_back(reader);
  }
}

// It asks no device, since the run is queued by now and a failure could not take that back.
void UseOrder::add_reader(const Event& event) {
  if (!readers_.empty() && readers_.size() == readers_.capacity()) {
    std::erase_if(readers_, [](const Event& reader) {
      const ProgressPoint& point = Handles::state(reader)->point;
      if (!point.passed()) return is_left_in_parent(reader);
      races::caller_saw(point);
      return true;
    });
    // Room for as many again keeps the cost of these sweeps constant for each reader.
    readers_.reserve(2 * readers_.size());
  }
  readers_.push_back(event);
}

void UseOrder::set_writer(const Event& event) {
  writer_ = event;
  readers_.clear();
}

TensorState& TensorState::of(const Tensor& tensor) {
  if (!tensor) reject("the tensor is a null handle");
  return *tensor.state_;
}

Tensor TensorState::unplaced(DType dtype) {
  Tensor tensor;
  tensor.state_ = std::make_shared<TensorState>(dtype);
  return tensor;
}

Tensor TensorState::promised(const Context& context, DType dtype, Shape shape) {
  Tensor tensor = unplaced(dtype);
  tensor.state_->shape_ = std::move(shape);
  tensor.state_->is_promised_ = true;
  tensor.state_->promised_in_ = context;
  return tensor;
}

bool TensorState::place(Shape shape, Buffer buffer) {
  std::unique_lock lock(lock_, std::defer_lock);
  is_promised_ ? lock.lock() : void(shape_ = std::move(shape));
  if (placed_) return false;
  buffer_ = std::move(buffer);
  placed_ = true;
  return true;
}

void TensorState::place_if_promised() {
  if (!is_promised_ || placed_) return;
  std::unique_lock lock(lock_);
  const std::optional<Context> context = promised_in_;
  lock.unlock();
  if (!context) return;
  const Buffer buffer = allocate_idle(*context, shape_.element_count() * size_of(dtype_));
  const std::lock_guard guard(lock_);
  if (placed_ || !promised_in_) return;
  buffer_ = buffer;
  was_placed_early_ = true;
  placed_ = true;
}

bool TensorState::end_promise() noexcept {
  std::optional<Context> context;  // Dropped after the lock.
  const std::lock_guard guard(lock_);
  context.swap(promised_in_);
  return was_placed_early_;
}

}  // namespace headrace::detail
