#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "base/locks.hpp"
#include "headrace/tensor.hpp"

namespace headrace::detail {

/// Guards every `UseOrder`. A run holds it from reading the orders of its tensors and variables
/// until it has entered itself in them, so that all of them agree on which of two runs came first.
Mutex& use_order_mutex();

/// The runs that a later use of some memory must come after.
class UseOrder {
 public:
  /// Null if no run writes it.
  const Event& writer() const { return writer_; }
  /// Adds what a new writer must wait for.
  void append_users(std::vector<Event>& events) const;

  void add_reader(const Event& event);
  void set_writer(const Event& event);

 private:
  Event writer_;
  std::vector<Event> readers_;
};

class TensorState {
 public:
  /// Throws for a null handle.
  static TensorState& of(const Tensor& tensor);
  static std::weak_ptr<const TensorState> weak(const Tensor& tensor) { return tensor.state_; }
  /// A result whose shape and memory the run that writes it will `place`.
  static Tensor unplaced(DType dtype);

  explicit TensorState(DType dtype) : dtype_(dtype) {}

  /// Called once. The buffer has the tensor's exact size.
  void place(Shape shape, Buffer buffer);
  bool placed() const { return placed_; }

  DType dtype() const { return dtype_; }
  // Only once it is placed.
  const Shape& shape() const { return shape_; }
  const Buffer& buffer() const { return buffer_; }

  UseOrder order;

 private:
  const DType dtype_;
  Shape shape_;
  Buffer buffer_;
  std::atomic<bool> placed_ = false;
};

}  // namespace headrace::detail
