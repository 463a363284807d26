#include "base/blob.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

#include "base/division.hpp"
#include "base/fail.hpp"
#include "base/yielding.hpp"

namespace headrace {
namespace {

constexpr std::size_t alignment = 64;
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
  if (size >= mapped_from) {
    data_ = map(mapped_size(size));
  } else {
    // Aligned here, since the allocator's own aligned blocks do not fit the holes of equal ones.
    std::size_t space = size + alignment;
    void* start = allocation_ = operator new(space, std::nothrow);
    if (start != nullptr)
      data_ = static_cast<std::byte*>(std::align(alignment, size, start, space));
  }
  if (data_ == nullptr)
    fail(ErrorCode::out_of_memory, "cannot allocate {} bytes on the host", size);
}

Blob::~Blob() {
  if (allocation_ == nullptr) munmap(data_, mapped_size(size_));
  operator delete(allocation_);
}

void Blob::advise(std::size_t offset, std::size_t size, int advice) const noexcept {
  const auto page = static_cast<std::size_t>(getpagesize());
  const std::size_t first = round_up(offset, page), end = (offset + size) / page * page;
  if (allocation_ == nullptr && first < end) madvise(data_ + first, end - first, advice);
}

void Blob::discard(std::size_t offset, std::size_t size) const noexcept {
  advise(offset, size, MADV_DONTNEED);
}

void Blob::prefault([[maybe_unused]] std::size_t offset,
                    [[maybe_unused]] std::size_t size) const noexcept {
#ifdef MADV_POPULATE_WRITE
  for (std::size_t done = 0; done < size; done += huge_page) {
    yield_to_urgent_work();
    advise(offset + done, std::min(huge_page, size - done), MADV_POPULATE_WRITE);
  }
#endif
}

std::shared_ptr<Blob> Blob::copy_of(const void* bytes, std::size_t size) {
  auto blob = std::make_shared<Blob>(size);
  if (size != 0) std::memcpy(blob->data(), bytes, size);
  return blob;
}

}  // namespace headrace
