#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "base/locks.hpp"
#include "headrace/context.hpp"
#include "headrace/export.hpp"
#include "headrace/tensor.hpp"

namespace headrace::detail {

/// Guards every `UseOrder`. A run holds it from reading the orders of its tensors and variables
/// until it has entered itself in them, so that all of them agree on which of two runs came first.
HEADRACE_INTERNAL Mutex& use_order_mutex();

/// The runs that a later use of some memory must come after. In a forked child, that leaves out
/// those that run in the parent only.
class HEADRACE_INTERNAL UseOrder {
 public:
  /// Null if no run writes it.
  const Event& writer() const { return writer_; }
  /// These add what a new reader, and a new writer, must wait for.
  void append_writer(std::vector<Event>& events) const;
  void append_users(std::vector<Event>& events) const;

  void add_reader(const Event& event);
  void set_writer(const Event& event);

 private:
  Event writer_;
  std::vector<Event> readers_;
};

class HEADRACE_INTERNAL TensorState {
 public:
  /// Throws for a null handle.
  static TensorState& of(const Tensor& tensor);
  static std::weak_ptr<TensorState> weak(const Tensor& tensor) { return tensor.state_; }
  /// A result whose shape and memory the run that writes it will `place`.
  static Tensor unplaced(DType dtype);
  /// A result of known shape that takes no memory until its run gives it some, or somebody needs
  /// it.
  static Tensor promised(const Context& context, DType dtype, Shape shape);

  explicit TensorState(DType dtype) : dtype_(dtype) {}

  /// The buffer has the tensor's exact size. False if `place_if_promised` came first.
  bool place(Shape shape, Buffer buffer);
  bool placed() const { return placed_; }
  bool has_shape() const { return is_promised_ || placed_; }
  bool is_promised() const { return is_promised_; }

  /// Gives a promised tensor memory of the pool's now, unless it has some or its run has ended.
  void place_if_promised();
  /// For the run, as it ends. True if `place_if_promised` gave the tensor its memory.
  bool end_promise() noexcept;

  DType dtype() const { return dtype_; }
  /// Only if it has one.
  const Shape& shape() const { return shape_; }
  /// Only once it is placed.
  const Buffer& buffer() const { return buffer_; }

  UseOrder order;

 private:
  const DType dtype_;
  Shape shape_;
  Buffer buffer_;
  std::atomic<bool> placed_ = false;
  bool is_promised_ = false;

  SpinLock lock_;  // Guards the members below, and the placing of a promised tensor.
  std::optional<Context> promised_in_;
  bool was_placed_early_ = false;
};

}  // namespace headrace::detail
