#include "driver/metal/metal_device.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/division.hpp"
#include "base/fail.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver::metal {
namespace {

// A buffer of whole pages starts on one. Smaller ones share a page, at no promised alignment.
constexpr std::size_t page_bytes = 16 << 10;

constexpr auto shared_and_untracked = static_cast<MTLResourceOptions>(
    static_cast<NSUInteger>(MTLResourceOptions::StorageModeShared) |
    static_cast<NSUInteger>(MTLResourceOptions::HazardTrackingModeUntracked));

struct MetalMemory final : Memory {
  MetalMemory(MetalDevice& owner, Owned buffer, std::size_t bytes) : buffer(std::move(buffer)) {
    device = owner.shared_from_this();
    handle = this->buffer.get();
    opaque = true;
    size = bytes;
    if (handle != nullptr && owner.api.storage_mode(this->buffer.get()) == MTLStorageMode::Shared) {
      host = static_cast<std::byte*>(owner.api.contents(this->buffer.get()));
    }
  }

  const Owned buffer;
};

std::size_t room_left(const MetalApi& api) {
  const std::uint64_t total = api.working_set_size(api.device);
  return total - std::min(total, api.allocated_size(api.device));
}

}  // namespace

DeviceProperties query_properties() {
  const MetalApi& api = metal_api();
  const AutoreleasePool pool;
  DeviceProperties found;
  found.id = "metal:0";
  found.kind = DeviceKind::metal;
  found.name = api.text_of(api.name(api.device));
  // The driver is part of the system.
  found.driver_version =
      api.text_of(api.system_version(api.process_info(api.find_class("NSProcessInfo"))));
  found.total_memory = api.working_set_size(api.device);
  found.free_memory = room_left(api);
  found.shared_memory_per_block = api.max_group_memory(api.device);
  found.unified_memory = api.has_unified_memory(api.device);
  found.compute_units = api.core_count;
  const MTLSize most = api.max_group_size(api.device);
  found.max_block_size = {{static_cast<std::uint32_t>(most.width),
                           static_cast<std::uint32_t>(most.height),
                           static_cast<std::uint32_t>(most.depth)}};
  found.max_threads_per_block = found.max_block_size->front();
  for (const detail::DTypeTraits& type : detail::dtype_table) {
    if (type.dtype != DType::f64) found.supported_types.push_back(type.dtype);
  }
  return found;
}

MetalDevice::MetalDevice()
    : properties_([] {
        DeviceProperties lasting = query_properties();
        lasting.free_memory.reset();
        return lasting;
      }()) {}

std::optional<std::size_t> MetalDevice::free_memory() const {
  check_usable();
  const AutoreleasePool pool;
  return room_left(api);
}

void MetalDevice::check_usable() const {
  if (api.inherited()) fail_in_forked_child(properties_.id, "Metal");
}

void MetalDevice::enter() const {
  check_usable();
  if (!lost_) return;
  const std::lock_guard guard(mutex_);
  fail_as_lost(properties_.id, "a command buffer failed: " + reason_lost_);
}

Owned MetalDevice::made(Id object, std::string_view what) const {
  if (object == nullptr)
    fail(ErrorCode::out_of_memory, "{} could not make {}", properties_.id, what);
  return Owned(object);
}

bool MetalDevice::is(Id device) const {
  return api.registry_id(device) == api.registry_id(api.device);
}

void MetalDevice::lose(const std::string& reason) {
  const std::lock_guard guard(mutex_);
  if (!lost_) reason_lost_ = reason;
  lost_ = true;
}

std::shared_ptr<Memory> MetalDevice::allocate(std::size_t bytes, MemoryKind /*kind*/) {
  enter();
  const AutoreleasePool pool;
  // Metal grants more than fits, and then fails the command buffer that uses it.
  const std::size_t room = std::min<std::size_t>(room_left(api), api.max_buffer_length(api.device));
  if (bytes > room / page_bytes * page_bytes) return nullptr;
  const NSUInteger length = round_up(std::max<std::int64_t>(std::int64_t(bytes), 1), page_bytes);
  Owned buffer(api.new_buffer(api.device, length, shared_and_untracked));
  return buffer ? std::make_shared<MetalMemory>(*this, std::move(buffer), bytes) : nullptr;
}

std::shared_ptr<Memory> MetalDevice::wrap(NativeHandle handle, std::size_t bytes) {
  enter();
  const AutoreleasePool pool;
  auto* const buffer = static_cast<Id>(handle);
  if (buffer != nullptr) {
    if (!api.responds_to(buffer, api.contents.selector)) {
      reject("wrap_memory: on Metal the handle must be an MTLBuffer");
    }
    if (!is(api.device_of_buffer(buffer))) reject("wrap_memory: the MTLBuffer is of another GPU");
    if (const NSUInteger length = api.length(buffer); length < bytes) {
      reject("wrap_memory: {} bytes do not fit in an MTLBuffer of {} bytes", bytes, length);
    }
  }
  return std::make_shared<MetalMemory>(*this, retained(buffer), bytes);
}

// Only the application's own buffers are in private storage, and need the GPU to reach them.
void MetalDevice::read(const Region& from, void* to) {
  enter();
  if (from.size == 0) return;
  if (from.host() != nullptr) return void(std::memcpy(to, from.host(), from.size));
  const std::shared_ptr<Memory> staging = allocate_staging(from.size);
  copy_now({staging.get(), 0, from.size}, from);
  std::memcpy(to, staging->host, from.size);
}

void MetalDevice::write(const Region& to, const void* from) {
  enter();
  if (to.size == 0) return;
  if (to.host() != nullptr) return void(std::memcpy(to.host(), from, to.size));
  const std::shared_ptr<Memory> staging = allocate_staging(to.size);
  std::memcpy(staging->host, from, to.size);
  copy_now(to, {staging.get(), 0, to.size});
}

std::shared_ptr<Memory> MetalDevice::allocate_staging(std::size_t bytes) {
  if (std::shared_ptr<Memory> memory = allocate(bytes, MemoryKind::pinned)) return memory;
  fail(ErrorCode::out_of_memory, "{} has no room to copy {} bytes of private storage",
       properties_.id, bytes);
}

void MetalDevice::copy_now(const Region& to, const Region& from) {
  const std::unique_ptr<Queue> queue = create_queue({.name = "transfer"});
  queue->try_copy(to, from);
  queue->synchronize();
}

std::unique_ptr<Function> MetalDevice::build(const std::string& name, const KernelSource& source) {
  enter();
  return std::make_unique<MetalFunction>(compile_library(name, source.metal), name);
}

}  // namespace headrace::driver::metal
