#include "runtime/tensor_state.hpp"

#include "base/fail.hpp"
#include "base/locks.hpp"

namespace headrace::detail {

Mutex& use_order_mutex() {
  static constinit Mutex mutex;
  return mutex;
}

void UseOrder::append_users(std::vector<Event>& events) const {
  if (writer_) events.push_back(writer_);
  events.insert(events.end(), readers_.begin(), readers_.end());
}

void UseOrder::add_reader(const Event& event) {
  if (!readers_.empty() && readers_.size() == readers_.capacity()) {
    std::erase_if(readers_, [](const Event& reader) { return reader.finished(); });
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

void TensorState::place(Shape shape, Buffer buffer) {
  shape_ = std::move(shape);
  buffer_ = std::move(buffer);
  placed_ = true;
}

}  // namespace headrace::detail
