#include "headrace/buffer.hpp"

#include "base/fail.hpp"
#include "runtime/context_state.hpp"
#include "runtime/diagnosis/races.hpp"
#include "runtime/handles.hpp"
#include "runtime/memory/allocation.hpp"
#include "runtime/memory/value_watch.hpp"

namespace headrace {

using detail::Use;

Buffer::Buffer(const Buffer& other) noexcept
    : allocation_(other.allocation_), offset_(other.offset_), size_(other.size_) {
  if (allocation_ != nullptr) allocation_->add_handle();
}

void Buffer::release() noexcept { allocation_->drop_handle(); }

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    reject("slice: {} bytes at offset {} do not fit in a buffer of {} bytes", size, offset, size_);
  }
  Buffer part = *this;
  part.offset_ += offset;
  part.size_ = size;
  return part;
}

Context Buffer::context() const {
  if (allocation_ == nullptr) reject("context: the buffer is null");
  return allocation_->context() ? detail::Handles::context(allocation_->context())
                                : default_context();
}

NativeHandle Buffer::native_handle() const {
  if (allocation_ == nullptr) return nullptr;
  const driver::Region region = allocation_->region(offset_, size_);
  if (region.memory->opaque) return region.memory->handle;
  return static_cast<std::byte*>(region.memory->handle) + region.offset;
}

std::size_t Buffer::native_offset() const {
  if (allocation_ == nullptr) return 0;
  const driver::Region region = allocation_->region(offset_, size_);
  return region.memory->opaque ? region.offset : 0;
}

bool Buffer::host_accessible() const noexcept {
  return allocation_ != nullptr && allocation_->region(offset_, size_).host() != nullptr;
}

void* Buffer::host_data(std::size_t element_size, std::size_t alignment) const {
  if (allocation_ == nullptr) reject("host_span: the buffer is null");
  std::byte* const data = allocation_->region(offset_, size_).host();
  if (data == nullptr) {
    reject("host_span: the host cannot address memory of {}; download it", context().device());
  }
  if (size_ % element_size != 0 || reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
    reject("host_span: {} bytes at offset {} are not whole, aligned elements of {} bytes", size_,
           offset_, element_size);
  }
  return data;
}

void Buffer::store(std::uint64_t value, std::size_t width) const {
  Use word(*this, Access::out, "store_value");
  word.narrow_to_word(width, "store_value");
  if (width == 4) value = static_cast<std::uint32_t>(value);
  if (detail::races::tracking()) detail::races::note_host_store(word, value);
  driver::store_word(word.region(), value);
  if (auto* const watch = allocation_->value_watch(false)) watch->written(word, value, nullptr);
}

std::uint64_t Buffer::load(std::size_t width) const {
  Use word(*this, Access::in, "load_value");
  word.narrow_to_word(width, "load_value");
  const std::uint64_t value = driver::load_word(word.region());
  if (detail::races::tracking()) detail::races::caller_learns(detail::races::history_of(word));
  return value;
}

}  // namespace headrace
