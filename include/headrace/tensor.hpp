#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "headrace/buffer.hpp"
#include "headrace/dtype.hpp"
#include "headrace/event.hpp"
#include "headrace/export.hpp"
#include "headrace/shape.hpp"
#include "headrace/timeout.hpp"

namespace headrace {

class Stream;

namespace detail {
class TensorState;
}

/// Dense, row-major data on the host or a device. Copies share the data.
///
/// A run's results are handed out before they are computed. Other runs may take them as feeds at
/// once, and the calls below that read elements wait for the run and throw its failure.
class HEADRACE_API Tensor {
 public:
  /// A null handle. Using it throws `invalid_argument`.
  Tensor() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// A host tensor that takes over the vector's memory.
  template <Element T>
  static Tensor from(std::vector<T> values, Shape shape) {
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<std::uint8_t> bytes(values.begin(), values.end());
      return from_bytes(DType::boolean, std::move(shape), std::as_bytes(std::span(bytes)));
    } else {
      auto owner = std::make_shared<std::vector<T>>(std::move(values));
      const auto bytes = std::as_writable_bytes(std::span(*owner));
      return adopt(dtype_of<T>(), std::move(shape), bytes, std::move(owner));
    }
  }
  /// The same, of rank 1.
  template <Element T>
  static Tensor from(std::vector<T> values) {
    Shape shape{values.size()};
    return from(std::move(values), std::move(shape));
  }
  /// A host tensor with a copy of the values.
  template <class T, std::size_t Extent>
    requires Element<std::remove_const_t<T>>
  static Tensor from(std::span<T, Extent> values, Shape shape) {
    return from_bytes(dtype_of<std::remove_const_t<T>>(), std::move(shape), std::as_bytes(values));
  }
  template <Element T>
  static Tensor from(std::initializer_list<T> values, Shape shape) {
    return from(std::span(values.begin(), values.size()), std::move(shape));
  }
  static Tensor from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes);
  /// A host tensor of rank 0.
  template <Element T>
  static Tensor scalar(T value) {
    return from(std::span(&value, 1), {});
  }
  static Tensor zeros(DType dtype, Shape shape);

  /// Uninitialised memory from the pool of the stream's context. Any stream may use it.
  static Tensor empty(const Stream& stream, DType dtype, Shape shape);
  /// A tensor over the start of a buffer, with no copy. Runs are ordered by tensor, not by memory,
  /// so two tensors over the same bytes are the caller's to order.
  static Tensor wrap(const Buffer& buffer, DType dtype, Shape shape);

  DType dtype() const;
  /// If the shape depends on data, this and the next three wait for the run, and throw its failure.
  const Shape& shape() const;
  std::int64_t element_count() const { return shape().element_count(); }
  std::size_t size_in_bytes() const { return element_count() * size_of(dtype()); }
  /// The memory, for a stream's own operations. Those are ordered against runs like any other work:
  /// by being in the same stream, or by waiting for `written()`.
  Buffer buffer() const;
  /// The end of the latest run that writes this tensor; null if none does.
  Event written() const;

  /// Whether every run that writes this tensor has ended.
  bool ready() const;
  /// Blocks until ready, then throws the failure of the last such run.
  void wait() const;
  /// As `wait`, but false if the time runs out first.
  bool wait_for(Timeout limit) const;
  /// Forgets the failure of a run that has ended, so that the host can use the memory again. A
  /// stream or a run that writes the tensor does the same.
  void clear_error() const;

  /// Waits, then gives the elements of a tensor that the host can address. They live as long as the
  /// tensor does. Do not change them while a run that reads them is pending.
  template <Element T>
  std::span<T> span() const {
    const std::span<std::byte> data = bytes_of(dtype_of<T>());
    return {reinterpret_cast<T*>(data.data()), data.size() / sizeof(T)};
  }
  std::span<std::byte> bytes() const { return bytes_of(dtype()); }

  /// Waits, then gives this tensor if the host can address it, and otherwise a host copy.
  Tensor to_host() const;
  /// Waits, then copies the elements. `T` must be their type.
  template <Element T>
  std::vector<T> to_vector() const {
    const Tensor host = to_host();
    const std::span<const T> values = host.span<T>();
    return {values.begin(), values.end()};
  }

  /// True for handles of one tensor.
  bool operator==(const Tensor&) const = default;

 private:
  friend class detail::TensorState;

  static Tensor adopt(DType dtype, Shape shape, std::span<std::byte> bytes,
                      std::shared_ptr<void> owner);
  std::span<std::byte> bytes_of(DType expected) const;

  std::shared_ptr<detail::TensorState> state_;
};

}  // namespace headrace
