#include "stand_in/driver/memory.hpp"

#include <sys/mman.h>

#include <cstring>

#include "stand_in/driver/devices.hpp"

namespace stand_in {
namespace {

constexpr std::size_t page = 4096;
constexpr std::size_t alignment = 256;
constexpr std::size_t context_memory = 1 << 20;  // What the driver keeps for itself.
constexpr CUdeviceptr first_device_address = CUdeviceptr{1} << 62;

struct Memory {
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;
  std::map<int, std::size_t> used;  ///< By device, where -1 is the host.
  CUdeviceptr next_address = first_device_address;
};
Memory& memory() { return forever<Memory>(); }

std::size_t round_up(std::size_t size, std::size_t step) { return (size + step - 1) / step * step; }
std::size_t& used_by(bool pinned, const Context& context) {
  return memory().used[pinned ? -1 : context.device];
}

std::shared_ptr<Allocation> allocate(std::size_t bytes, bool pinned) {
  Context& context = current_context();
  require(bytes > 0);
  require(bytes <= device_memory - context_memory - used_by(pinned, context),
          CUDA_ERROR_OUT_OF_MEMORY);
  used_by(pinned, context) += bytes;
  auto allocation = std::make_shared<Allocation>(context, bytes, pinned);
  memory().allocations.emplace(allocation->address, allocation);
  return allocation;
}

std::shared_ptr<Allocation> take_back(CUdeviceptr address, bool pinned) {
  auto entry = memory().allocations.extract(address);
  if (!entry || entry.mapped()->pinned != pinned) {
    violation("%s: %llx is not a live allocation of that kind", Call::name(), address);
  }
  require_current(entry.mapped()->context, "allocation");
  used_by(pinned, current_context()) -= entry.mapped()->size;
  ++counters().frees;
  return entry.mapped();
}

CUresult free_now(CUdeviceptr address, bool pinned) {
  forbid_in_capture();
  may_drain();
  take_back(address, pinned)->live = false;
  return CUDA_SUCCESS;
}

/// Empty for the application's own, pageable memory.
Span find(CUdeviceptr address, std::size_t bytes) {
  const auto after = memory().allocations.upper_bound(address);
  if (after != memory().allocations.begin()) {
    const std::shared_ptr<Allocation>& allocation = std::prev(after)->second;
    const std::size_t offset = address - allocation->address;
    if (offset + bytes <= allocation->size) return {allocation, offset};
    if (offset < allocation->size) {
      violation("%s: %zu bytes at offset %zu overrun an allocation of %zu", Call::name(), bytes,
                offset, allocation->size);
    }
  }
  if (address >= first_device_address)
    violation("%s: %llx is not live memory", Call::name(), address);
  return {};
}

Work set_work(CUdeviceptr address, std::uint32_t value, std::size_t width, std::size_t count,
              std::size_t pitch) {
  require(address % width == 0 && pitch % width == 0);
  const Span span = addressable(address, (count - 1) * pitch + width);
  return {[=] {
    std::byte* const bytes = span.use();
    if (pitch == 1) return void(std::memset(bytes, static_cast<int>(value), count));
    for (std::size_t index = 0; index < count; ++index) {
      std::byte* const element = bytes + index * pitch;
      width == 2 ? std::memcpy(element, &value, 2) : std::memcpy(element, &value, 4);
    }
  }};
}

CUresult set(CUdeviceptr address, std::uint32_t value, std::size_t width, std::size_t count,
             std::size_t pitch, CUstream handle) {
  Stream& stream = stream_of(handle);
  if (count != 0) submit(stream, set_work(address, value, width, count, pitch));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuMemGetInfo, 3020)(std::size_t* free, std::size_t* total) {
  *total = device_memory;
  *free = device_memory - context_memory - used_by(false, current_context());
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuMemAlloc, 3020)(CUdeviceptr* address, std::size_t bytes) {
  forbid_in_capture();
  may_drain();
  *address = allocate(bytes, false)->address;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuMemHostAlloc, 2020)(void** address, std::size_t bytes, unsigned flags) {
  forbid_in_capture();
  may_drain();
  if (flags != (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)) {
    violation("pinned memory that is not portable and mapped is not modelled");
  }
  *address = allocate(bytes, true)->bytes();
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuMemFree, 3020)(CUdeviceptr address) { return free_now(address, false); }

CUDA_FUNCTION(cuMemFreeHost, 2000)(void* address) {
  return free_now(reinterpret_cast<CUdeviceptr>(address), true);
}

CUDA_FUNCTION(cuDeviceGetDefaultMemPool, 11020)(CUmemoryPool* pool, CUdevice /*device*/) {
  require(switches().no_attributes == 0, CUDA_ERROR_NOT_SUPPORTED);
  *pool = reinterpret_cast<CUmemoryPool>(&memory());
  return CUDA_SUCCESS;
}

// The pool keeps nothing, so no attribute changes what it does.
CUDA_FUNCTION(cuMemPoolSetAttribute, 11020)(CUmemoryPool pool, CUmemPool_attribute, void*) {
  require(pool == reinterpret_cast<CUmemoryPool>(&memory()));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuMemAllocAsync, 11020)(CUdeviceptr* address, std::size_t bytes, CUstream handle) {
  Stream& stream = stream_of(handle);
  require(switches().no_attributes == 0, CUDA_ERROR_NOT_SUPPORTED);
  const std::shared_ptr<Allocation> allocation = allocate(bytes, false);
  allocation->live = false;
  allocation->pooled = true;
  *address = allocation->address;
  submit(stream, {.run = [allocation] { allocation->live = true; }, .can_be_captured = false});
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuMemFreeAsync, 11020)(CUdeviceptr address, CUstream handle) {
  Stream& stream = stream_of(handle);
  const std::shared_ptr<Allocation> allocation = take_back(address, false);
  submit(stream, {.run = [allocation] { allocation->live = false; }, .can_be_captured = false});
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuPointerGetAttributes, 7000)
(unsigned count, CUpointer_attribute* attributes, void** values, CUdeviceptr address) {
  const std::shared_ptr<Allocation> allocation = find(address, 1).allocation;
  for (unsigned index = 0; index < count; ++index) {
    int& value = *static_cast<int*>(values[index]);
    if (attributes[index] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
      value = allocation ? allocation->context->device : -2;
    } else if (attributes[index] == CU_POINTER_ATTRIBUTE_IS_MANAGED) {
      value = allocation && allocation->managed ? 1 : 0;
    } else {
      require(attributes[index] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
      value = 0;
      if (allocation) value = allocation->pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    }
  }
  return CUDA_SUCCESS;
}

// Pinned memory is read only when the copy runs. With pageable memory, the call waits for that.
CUDA_FUNCTION(cuMemcpyAsync, 4000)
(CUdeviceptr to, CUdeviceptr from, std::size_t bytes, CUstream handle) {
  Stream& stream = stream_of(handle);
  if (bytes == 0) return CUDA_SUCCESS;
  if (to < from + bytes && from < to + bytes) violation("cuMemcpyAsync: the two ends overlap");
  const Span target = find(to, bytes);
  const Span source = find(from, bytes);
  const auto on_device = [](const Span& span) {
    return span.allocation && !span.allocation->pinned;
  };
  const bool blocks =
      !target.allocation || !source.allocation || (!on_device(target) && !on_device(source));
  if (on_device(target) && on_device(source) &&
      target.allocation->context->peers.contains(source.allocation->context)) {
    ++counters().peer_copies;
  }
  ++counters().copies;
  if (on_device(source) && !on_device(target)) counters().bytes_to_host += bytes;
  const auto copy = [=] {
    std::memcpy(target.allocation ? target.use() : reinterpret_cast<std::byte*>(to),
                source.allocation ? source.use() : reinterpret_cast<std::byte*>(from), bytes);
  };
  submit(stream, {.run = copy, .can_be_captured = !blocks});
  if (blocks)
    block_until("a copy with pageable memory", [end = stream.end()] { return end.passed(); });
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuMemsetD8Async, 3020)
(CUdeviceptr address, unsigned char value, std::size_t count, CUstream stream) {
  return set(address, value, 1, count, 1, stream);
}

CUDA_FUNCTION(cuMemsetD16Async, 3020)
(CUdeviceptr address, unsigned short value, std::size_t count, CUstream stream) {
  return set(address, value, 2, count, 2, stream);
}

CUDA_FUNCTION(cuMemsetD32Async, 3020)
(CUdeviceptr address, unsigned value, std::size_t count, CUstream stream) {
  return set(address, value, 4, count, 4, stream);
}

CUDA_FUNCTION(cuMemsetD2D32Async, 3020)
(CUdeviceptr address, std::size_t pitch, unsigned value, std::size_t width, std::size_t height,
 CUstream stream) {
  if (width != 1) violation("a fill of more than one column is not modelled");
  return set(address, value, 4, height, pitch, stream);
}

}  // namespace

Work fill_work(const CUDA_MEMSET_NODE_PARAMS_v1& fill) {
  const unsigned width = fill.elementSize;
  require(fill.width != 0 && (width == 1 || width == 2 || width == 4));
  if (fill.height != 1) violation("a node that fills several rows is not modelled");
  return set_work(fill.dst, fill.value, width, fill.width, width);
}

Allocation::Allocation(Context& context, std::size_t size, bool pinned)
    : context(&context), size(size), pinned(pinned) {
  address = pinned ? reinterpret_cast<CUdeviceptr>(bytes()) : memory().next_address;
  // The gap keeps a pointer just past the end from being taken for the next allocation.
  if (!pinned) memory().next_address += round_up(size, alignment) + alignment;
}

Allocation::~Allocation() {
  if (mapping_ != nullptr) munmap(mapping_, mapped_size());
}

std::size_t Allocation::mapped_size() const { return round_up(size, page) + 2 * page; }

std::byte* Allocation::bytes() {
  if (bytes_ != nullptr) return bytes_;
  void* const mapping = mmap(nullptr, mapped_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) violation("the host has no room for %zu bytes", size);
  mapping_ = static_cast<std::byte*>(mapping);
  mprotect(mapping_ + page, round_up(size, page), PROT_READ | PROT_WRITE);
  bytes_ = mapping_ + mapped_size() - page - round_up(size, alignment);
  fill_with_garbage(bytes_, round_up(size, alignment));
  return bytes_;
}

std::byte* Span::use() const {
  if (allocation->live) return allocation->bytes() + offset;
  violation(
      "work uses %llx %s", allocation->address + offset,
      allocation->pooled ? "outside its time in the pool's stream order" : "after it was freed");
}

Span addressable(CUdeviceptr address, std::size_t bytes) {
  Span span = find(address, bytes);
  if (!span.allocation) violation("%s: %llx is pageable host memory", Call::name(), address);
  // Peer access would allow it, but Headrace must not depend on that.
  if (!span.allocation->pinned && !span.allocation->managed) {
    require_current(span.allocation->context, "pointer");
  }
  return span;
}

}  // namespace stand_in
