#include "executor/gpu/gpu_resources.hpp"

#include <algorithm>

#include "base/division.hpp"
#include "base/fail.hpp"
#include "base/locks.hpp"
#include "base/process.hpp"
#include "runtime/access.hpp"

namespace headrace::detail {
namespace {

constexpr std::size_t constant_alignment = 256;
// Constants are gathered into few allocations, each well under what any device allows in one.
constexpr std::size_t usual_allocation_bytes = std::size_t{128} << 20;

struct Registry {
  Mutex mutex;  // Guards `by_device`.
  std::map<const driver::Device*, std::weak_ptr<GpuResources>> by_device;
};

std::size_t padded(std::size_t bytes) {
  return round_up(static_cast<std::int64_t>(bytes), constant_alignment);
}

}  // namespace

std::shared_ptr<GpuResources> GpuResources::of(const Context& context) {
  const std::shared_ptr<driver::Device>& device = device_of(context);
  auto& registry = process_instance<Registry>();
  std::unique_lock lock(registry.mutex);
  std::shared_ptr<GpuResources> resources = registry.by_device[device.get()].lock();
  if (!resources) {
    std::erase_if(registry.by_device, [](const auto& entry) { return entry.second.expired(); });
    resources = std::make_shared<GpuResources>(device);
    registry.by_device[device.get()] = resources;
  }
  lock.unlock();
  keep_with(context, resources);
  return resources;
}

std::shared_ptr<driver::Memory> GpuResources::allocate(std::size_t bytes) const {
  std::shared_ptr<driver::Memory> memory = device().allocate(bytes, driver::MemoryKind::device);
  if (!memory) {
    fail(ErrorCode::out_of_memory, "{} has no room for {} more bytes of weights",
         device().properties().id, bytes);
  }
  return memory;
}

std::vector<GpuResources::Constant> GpuResources::upload(
    std::span<const std::shared_ptr<const Blob>> blobs) {
  const std::lock_guard lock(mutex_);
  std::erase_if(uploaded_, [](const auto& entry) {
    return entry.first.expired() || entry.second.memory.expired();
  });
  std::vector<Constant> constants(blobs.size());
  const auto find = [&](std::size_t index) {
    const std::shared_ptr<const Blob>& blob = blobs[index];
    if (!blob || blob->size() == 0) return true;
    const auto found = uploaded_.find(blob);
    auto memory = found != uploaded_.end() ? found->second.memory.lock() : nullptr;
    if (!memory) return false;
    constants[index] = {memory, {memory.get(), found->second.offset, blob->size()}};
    return true;
  };
  std::vector<std::size_t> missing;
  std::size_t bytes_left = 0;
  for (std::size_t index = 0; index < blobs.size(); ++index) {
    if (find(index)) continue;
    missing.push_back(index);
    bytes_left += padded(blobs[index]->size());
  }

  std::shared_ptr<driver::Memory> memory;
  std::size_t used = 0;
  for (const std::size_t index : missing) {
    const Blob& blob = *blobs[index];
    const std::size_t bytes = padded(blob.size());
    if (!find(index)) {  // The list may name one twice.
      if (!memory || used + bytes > memory->size) {
        memory = allocate(std::max(bytes, std::min(bytes_left, usual_allocation_bytes)));
        used = 0;
      }
      device().write({memory.get(), used, blob.size()}, blob.data());
      uploaded_[blobs[index]] = {memory, std::exchange(used, used + bytes)};
      find(index);
    }
    bytes_left -= bytes;
  }
  return constants;
}

}  // namespace headrace::detail
