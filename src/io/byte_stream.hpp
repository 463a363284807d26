#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace headrace::io {

/// Bytes that are read once, in order, and whose number is known ahead.
class ByteStream {
 public:
  explicit ByteStream(std::uint64_t size) : size_(size) {}
  virtual ~ByteStream() = default;

  std::uint64_t left() const { return size_ - position_; }
  /// Fills `into`, which is no longer than what is left, or throws.
  void read(std::span<std::byte> into) {
    if (!into.empty()) produce(position_, into);
    position_ += into.size();
  }
  /// Fewer, if fewer are left.
  std::string read_text(std::size_t count) {
    std::string text(std::min<std::uint64_t>(count, left()), '\0');
    read(std::as_writable_bytes(std::span(text)));
    return text;
  }

 private:
  virtual void produce(std::uint64_t position, std::span<std::byte> into) = 0;

  const std::uint64_t size_;
  std::uint64_t position_ = 0;
};

class MemoryStream final : public ByteStream {
 public:
  explicit MemoryStream(std::span<const std::byte> bytes)
      : ByteStream(bytes.size()), bytes_(bytes) {}

 private:
  void produce(std::uint64_t position, std::span<std::byte> into) override {
    std::ranges::copy(bytes_.subspan(position, into.size()), into.begin());
  }

  const std::span<const std::byte> bytes_;
};

}  // namespace headrace::io
