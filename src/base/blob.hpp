#pragma once

#include <cstddef>
#include <memory>

namespace headrace {

/// Host bytes that belong to no pool, aligned to 64 and uninitialised: weights and host tensors.
class Blob {
 public:
  /// Throws `out_of_memory`.
  explicit Blob(std::size_t size);
  Blob(const Blob&) = delete;
  Blob& operator=(const Blob&) = delete;
  ~Blob();

  static std::shared_ptr<Blob> copy_of(const void* bytes, std::size_t size);

  std::byte* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::size_t size_;
};

}  // namespace headrace
