#include "headrace/tensor.hpp"

#include <algorithm>

#include "base/blob.hpp"
#include "base/fail.hpp"
#include "runtime/access.hpp"
#include "runtime/handles.hpp"
#include "runtime/memory/allocation.hpp"
#include "runtime/tensor_state.hpp"

namespace headrace {
namespace {

using detail::Handles;
using detail::TensorState;

std::size_t bytes_for(DType dtype, const Shape& shape) {
  return shape.element_count() * size_of(dtype);
}

}  // namespace

Tensor Tensor::adopt(DType dtype, Shape shape, std::span<std::byte> bytes,
                     std::shared_ptr<void> owner) {
  if (bytes.size() != bytes_for(dtype, shape)) {
    reject("a tensor of {} {} has {} elements, but {} were given", to_string(dtype),
           to_string(shape), shape.element_count(),
           static_cast<double>(bytes.size()) / static_cast<double>(size_of(dtype)));
  }
  return wrap(wrap_host_memory(bytes.data(), bytes.size(), std::move(owner)), dtype,
              std::move(shape));
}

Tensor Tensor::from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  std::shared_ptr<Blob> blob = Blob::copy_of(bytes.data(), bytes.size());
  const std::span copy(blob->data(), blob->size());
  if (dtype == DType::boolean) {
    for (std::byte& flag : copy) flag = static_cast<std::byte>(flag != std::byte{0});
  }
  return adopt(dtype, std::move(shape), copy, std::move(blob));
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  auto blob = std::make_shared<Blob>(bytes_for(dtype, shape));
  const std::span bytes(blob->data(), blob->size());
  std::ranges::fill(bytes, std::byte{0});
  return adopt(dtype, std::move(shape), bytes, std::move(blob));
}

Tensor Tensor::empty(const Stream& stream, DType dtype, Shape shape) {
  const Buffer buffer = allocate_idle(stream.context(), bytes_for(dtype, shape));
  return wrap(buffer, dtype, std::move(shape));
}

Tensor Tensor::wrap(const Buffer& buffer, DType dtype, Shape shape) {
  const std::size_t bytes = bytes_for(dtype, shape);
  if (!buffer || buffer.size() < bytes) {
    reject("a tensor of {} {} needs {} bytes, but the buffer has {}", to_string(dtype),
           to_string(shape), bytes, buffer.size());
  }
  if (detail::Use(buffer, Access::in, "wrap").misalignment(size_of(dtype)) != 0) {
    reject("a tensor of {} needs a buffer aligned to {} bytes", to_string(dtype), size_of(dtype));
  }
  Tensor tensor = TensorState::unplaced(dtype);
  tensor.state_->place(std::move(shape), buffer.size() == bytes ? buffer : buffer.slice(0, bytes));
  return tensor;
}

DType Tensor::dtype() const { return TensorState::of(*this).dtype(); }

const Shape& Tensor::shape() const {
  if (!TensorState::of(*this).has_shape()) wait();
  return state_->shape();
}

Buffer Tensor::buffer() const {
  TensorState::of(*this).place_if_promised();
  if (!state_->placed()) wait();
  return state_->buffer();
}

Event Tensor::written() const {
  const std::lock_guard lock(detail::use_order_mutex());
  return TensorState::of(*this).order.writer();
}

bool Tensor::ready() const {
  const Event event = written();
  return !event || event.finished();
}

void Tensor::wait() const { wait_for({}); }

bool Tensor::wait_for(Timeout limit) const {
  const Event event = written();
  if (event && !event.finished() && !event.future().wait_for(limit)) return false;
  // Memory keeps a run's failure only until it is written again. A run that fails before it knows a
  // result's shape gives it none.
  if (!state_->placed()) event.status().throw_if_failed();
  const Buffer& memory = state_->buffer();
  Handles::allocation(memory)
      ->poison_status(Handles::offset(memory), memory.size())
      .throw_if_failed();
  return true;
}

void Tensor::clear_error() const {
  const TensorState& state = TensorState::of(*this);
  if (!state.placed()) return;
  const Buffer& memory = state.buffer();
  Handles::allocation(memory)->clear_poison(Handles::offset(memory), memory.size());
}

std::span<std::byte> Tensor::bytes_of(DType expected) const {
  if (expected != dtype()) {
    reject("the tensor holds {}, not {}", to_string(dtype()), to_string(expected));
  }
  wait();
  return state_->buffer().host_span<std::byte>();
}

Tensor Tensor::to_host() const {
  wait();
  const Buffer& source = state_->buffer();
  if (source.host_accessible()) return *this;
  auto blob = std::make_shared<Blob>(source.size());
  const std::span bytes(blob->data(), blob->size());
  Tensor host = adopt(dtype(), shape(), bytes, std::move(blob));
  driver::copy_blocking(region_of(host.buffer()), region_of(source));
  return host;
}

}  // namespace headrace
