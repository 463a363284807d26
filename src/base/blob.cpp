#include "base/blob.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <new>

#include "base/fail.hpp"

namespace headrace {
namespace {

constexpr std::align_val_t alignment{64};
constexpr std::size_t huge_page = std::size_t{2} << 20;
// From this size a blob has its own mapping, so that a weight which was packed and dropped goes
// back to the system instead of leaving a hole in the heap.
constexpr std::size_t mapped_from = std::size_t{256} << 10;

std::byte* map(std::size_t size) {
  const std::size_t slack = size >= huge_page ? huge_page : 0;
  void* mapping =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapping);
  if (slack == 0) return start;

  // Huge pages make loading several times faster, and spare the TLB while weights stream by.
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(start) % huge_page;
  if (head != 0) munmap(start, head);
  munmap(start + head + size, slack - head);
#ifdef MADV_HUGEPAGE
  madvise(start + head, size, MADV_HUGEPAGE);
#endif
  return start + head;
}

// A multiple of every page size.
std::size_t mapped_size(std::size_t size) { return (size + 0xFFFF) & ~std::size_t{0xFFFF}; }

}  // namespace

Blob::Blob(std::size_t size) : size_(size) {
  data_ = size >= mapped_from
              ? map(mapped_size(size))
              : static_cast<std::byte*>(operator new(size, alignment, std::nothrow));
  if (data_ == nullptr)
    fail(ErrorCode::out_of_memory, "cannot allocate {} bytes on the host", size);
}

Blob::~Blob() {
  if (size_ >= mapped_from) {
    munmap(data_, mapped_size(size_));
  } else {
    operator delete(data_, alignment);
  }
}

std::shared_ptr<Blob> Blob::copy_of(const void* bytes, std::size_t size) {
  auto blob = std::make_shared<Blob>(size);
  if (size != 0) std::memcpy(blob->data(), bytes, size);
  return blob;
}

}  // namespace headrace
