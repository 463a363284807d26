#ifdef HEADRACE_WITH_CUDA

#include "driver/cuda/cuda_device.hpp"

#include <algorithm>
#include <mutex>

#include "base/fail.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver::cuda {
namespace {

// After any of these the context is ruined, and only a new process helps. Numbers, because older
// toolkits lack some of the names.
constexpr std::array sticky_errors = {214, 226, 700, 702, 710, 714, 715,
                                      716, 717, 718, 719, 721, 810, 911};

std::optional<int> query(int ordinal, CUdevice_attribute attribute) {
  CUdevice device = 0;
  int value = 0;
  if (api().cuDeviceGet(&device, ordinal) != CUDA_SUCCESS ||
      api().cuDeviceGetAttribute(&value, attribute, device) != CUDA_SUCCESS) {
    return std::nullopt;
  }
  return value;
}

ErrorCode code_of(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY:
      return ErrorCode::out_of_memory;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE:
    case CUDA_ERROR_INVALID_CONTEXT:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES:
      return ErrorCode::invalid_argument;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
      return ErrorCode::unsupported;
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
      return ErrorCode::unavailable;
    default:
      return ErrorCode::internal;
  }
}

}  // namespace

DeviceProperties query_properties(int ordinal) {
  const auto get = [&](CUdevice_attribute attribute) { return query(ordinal, attribute); };
  const auto megahertz = [&](CUdevice_attribute attribute) {
    const std::optional<int> kilohertz = get(attribute);
    return kilohertz ? std::optional(*kilohertz / 1000) : std::nullopt;
  };
  // The attributes for y and z follow the one for x.
  const auto extent = [&](CUdevice_attribute x) -> std::optional<std::array<std::uint32_t, 3>> {
    std::array<std::uint32_t, 3> sizes = {};
    for (int axis = 0; axis < 3; ++axis) {
      const std::optional<int> size = get(static_cast<CUdevice_attribute>(x + axis));
      if (!size) return std::nullopt;
      sizes[axis] = *size;
    }
    return sizes;
  };

  DeviceProperties gpu;
  gpu.id = fmt::format("cuda:{}", ordinal);
  gpu.kind = DeviceKind::cuda;
  gpu.vendor = "NVIDIA";
  gpu.driver_version = api().version_text();
  CUdevice device = 0;
  std::array<char, 256> name = {};
  std::size_t total = 0;
  api().cuDeviceGet(&device, ordinal);
  api().cuDeviceGetName(name.data(), name.size() - 1, device);
  gpu.name = name.data();
  if (api().cuDeviceTotalMem(&total, device) == CUDA_SUCCESS) gpu.total_memory = total;
  const auto major = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const auto minor = get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (major && minor) gpu.compute_capability = fmt::format("{}.{}", *major, *minor);
  gpu.shared_memory_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  gpu.l2_cache_size = get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  gpu.memory_bus_bits = get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
  if (const auto integrated = get(CU_DEVICE_ATTRIBUTE_INTEGRATED))
    gpu.unified_memory = *integrated != 0;
  gpu.compute_units = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).value_or(0);
  gpu.clock_mhz = megahertz(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  gpu.memory_clock_mhz = megahertz(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
  gpu.warp_size = get(CU_DEVICE_ATTRIBUTE_WARP_SIZE);
  gpu.max_threads_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  gpu.max_block_size = extent(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X);
  gpu.max_grid_size = extent(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X);
  for (const detail::DTypeTraits& type : detail::dtype_table) {
    if (type.dtype != DType::bf16 || major >= 8) gpu.supported_types.push_back(type.dtype);
  }
  return gpu;
}

int architecture_of(int ordinal) {
  const auto major = query(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const auto minor = query(ordinal, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  return major && minor ? 10 * *major + *minor : 0;
}

CudaDevice::Scope::Scope(const CudaDevice& device) : beside_(device.usable_api()) {
  CUcontext current = nullptr;
  device.api.cuCtxGetCurrent(&current);
  if (current == device.context_) return;
  device.check(device.api.cuCtxPushCurrent(device.context_), "make its context current");
  pushed_ = &device.api;
}

CudaDevice::Scope::~Scope() {
  CUcontext popped = nullptr;
  if (pushed_ != nullptr) pushed_->cuCtxPopCurrent(&popped);
}

CudaDevice::CudaDevice(int ordinal, CUcontext context, bool adopted)
    : api(cuda::api()),
      ordinal_(ordinal),
      context_(context),
      adopted_(adopted),
      properties_(query_properties(ordinal)) {
  const Scope scope(*this);
  PriorityRange& range = properties_.priority_range;
  check(api.cuCtxGetStreamPriorityRange(&range.least_urgent, &range.most_urgent),
        "read its priority range");
}

CudaDevice::~CudaDevice() {
  quietly([this] {
    for (const std::vector<CUevent>& events : spare_events_) {
      for (CUevent event : events) api.cuEventDestroy(event);
    }
    for (CUstream stream : spare_streams_) api.cuStreamDestroy(stream);
  });
}

void CudaDevice::check_usable() const {
  if (generation_ != process_generation()) fail_in_forked_child(properties_.id, "CUDA");
}

const Api& CudaDevice::usable_api() const {
  check_usable();
  return api;
}

void CudaDevice::throw_for(CUresult result, std::string_view action) const {
  if (std::find(sticky_errors.begin(), sticky_errors.end(), result) != sticky_errors.end()) {
    lost_ = true;
    fail_as_lost(properties_.id, api.describe(result));
  }
  fail(code_of(result), "{} could not {}: {}", properties_.id, action, api.describe(result));
}

void CudaDevice::quietly(const std::function<void()>& calls) const noexcept {
  if (generation_ != process_generation() || api.cuCtxPushCurrent(context_) != CUDA_SUCCESS) return;
  const BesideCaptures beside(api);
  calls();
  CUcontext popped = nullptr;
  api.cuCtxPopCurrent(&popped);
}

void CudaDevice::release_when_idle(std::size_t bytes, std::function<void()> call) const noexcept {
  if (generation_ != process_generation()) return;
  auto release = [this, self = shared_from_this(), call = std::move(call)] { quietly(call); };
  // An adopted context may be destroyed as soon as the last of our objects in it has gone. A
  // lost one runs nothing, but never says that it is idle.
  adopted_ || lost_ ? release() : releases_->add(bytes, std::move(release));
}

// If this fails, copies still work, through the host.
void CudaDevice::reach(const CudaDevice& peer) const {
  CUdevice ours = 0;
  CUdevice theirs = 0;
  int possible = 0;
  api.cuDeviceGet(&ours, ordinal_);
  api.cuDeviceGet(&theirs, peer.ordinal_);
  api.cuDeviceCanAccessPeer(&possible, ours, theirs);
  if (possible != 0) quietly([&] { api.cuCtxEnablePeerAccess(peer.context_, 0); });
}

int CudaDevice::attribute(CUdevice_attribute attribute) const {
  CUdevice device = 0;
  int value = 0;
  check(api.cuDeviceGet(&device, ordinal_), "describe itself");
  const CUresult result = api.cuDeviceGetAttribute(&value, attribute, device);
  // That is how a driver answers for an attribute that it does not know.
  if (result == CUDA_ERROR_INVALID_VALUE) return 0;
  check(result, "describe itself");
  return value;
}

std::optional<std::size_t> CudaDevice::free_memory() const {
  const Scope scope(*this);
  std::size_t free = 0;
  std::size_t total = 0;
  check(api.cuMemGetInfo(&free, &total), "read its free memory");
  return free;
}

std::shared_ptr<Memory> CudaDevice::allocate(std::size_t bytes, MemoryKind kind) {
  const Scope scope(*this);
  auto memory = std::make_shared<Memory>();
  const bool pinned = kind == MemoryKind::pinned;
  CUdeviceptr address = 0;
  // With unified addressing, mapped host memory has the same address on every device.
  const auto attempt = [&] {
    return pinned ? api.cuMemHostAlloc(&memory->handle, bytes,
                                       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP)
                  : api.cuMemAlloc(&address, bytes);
  };
  CUresult result = attempt();
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    releases_->flush();
    result = attempt();
  }
  if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
  check(result, "allocate memory");
  if (pinned) {
    memory->host = static_cast<std::byte*>(memory->handle);
  } else {
    memory->handle = reinterpret_cast<NativeHandle>(address);
  }
  memory->device = shared_from_this();
  memory->size = bytes;
  memory->release = [this, bytes, address, host = memory->host] {
    release_when_idle(bytes, [this, address, host] {
      host != nullptr ? api.cuMemFreeHost(host) : api.cuMemFree(address);
    });
  };
  return memory;
}

std::shared_ptr<Memory> CudaDevice::wrap(NativeHandle handle, std::size_t bytes) {
  const Scope scope(*this);
  auto memory = std::make_shared<Memory>();
  memory->device = shared_from_this();
  memory->handle = handle;
  memory->size = bytes;
  if (bytes == 0) return memory;

  unsigned type = 0;
  int ordinal = 0;
  unsigned managed = 0;  // Such memory moves to whichever GPU uses it.
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                           CU_POINTER_ATTRIBUTE_IS_MANAGED};
  std::array<void*, 3> values = {&type, &ordinal, &managed};
  check(api.cuPointerGetAttributes(attributes.size(), attributes.data(), values.data(),
                                   reinterpret_cast<CUdeviceptr>(handle)),
        "identify foreign memory");
  if (type == CU_MEMORYTYPE_HOST) {
    memory->host = static_cast<std::byte*>(handle);
  } else if (type == 0) {
    reject("wrap_memory: {} is not CUDA memory; wrap plain host memory in a CPU context", handle);
  } else if (ordinal != ordinal_ && managed == 0) {
    reject("wrap_memory: {} is on cuda:{}, but the context is on {}", handle, ordinal,
           properties_.id);
  }
  return memory;
}

bool CudaDevice::can_address(const Memory& memory) const {
  return memory.device->properties().kind == DeviceKind::cuda &&
         (memory.host != nullptr || memory.device->native_handle() == context_);
}

CUresult CudaDevice::wait_for(CUstream stream) const {
  const CUresult result = api.cuStreamSynchronize(stream);
  return result == CUDA_SUCCESS ? result : api.cuStreamSynchronize(stream);
}

// Each transfer has a stream to itself, so that reading a word never queues behind a large copy.
void CudaDevice::copy_and_wait(CUdeviceptr to, CUdeviceptr from, std::size_t bytes) {
  const Scope scope(*this);
  CUstream stream = nullptr;
  std::unique_lock lock(lock_);
  if (!spare_streams_.empty()) {
    stream = spare_streams_.back();
    spare_streams_.pop_back();
  }
  lock.unlock();
  if (stream == nullptr) {
    check(api.cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0), "create a stream");
  }
  CUresult result = api.cuMemcpyAsync(to, from, bytes, stream);
  if (result == CUDA_SUCCESS) result = wait_for(stream);
  lock.lock();
  spare_streams_.push_back(stream);
  lock.unlock();
  check(result, "copy to or from the host");
}

void CudaDevice::read(const Region& from, void* to) {
  copy_and_wait(reinterpret_cast<CUdeviceptr>(to), address_of(from), from.size);
}

void CudaDevice::write(const Region& to, const void* from) {
  copy_and_wait(address_of(to), reinterpret_cast<CUdeviceptr>(from), to.size);
}

CUevent CudaDevice::create_event(bool timed) const {
  CUevent event = nullptr;
  check(api.cuEventCreate(&event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING),
        "create an event");
  return event;
}

CUevent CudaDevice::take_event(bool timed) {
  std::unique_lock lock(lock_);
  std::vector<CUevent>& spares = spare_events_[timed];
  if (spares.empty()) {
    lock.unlock();
    return create_event(timed);
  }
  CUevent event = spares.back();
  spares.pop_back();
  return event;
}

void CudaDevice::stock_events(std::size_t count) {
  for (const bool timed : {false, true}) {
    std::unique_lock lock(lock_);
    std::size_t stock = spare_events_[timed].size();
    lock.unlock();
    for (; stock < count; ++stock) return_event(create_event(timed), timed);
  }
}

// A wait that is already queued keeps the recording that it was given, so reuse is safe at once.
void CudaDevice::return_event(CUevent event, bool timed) noexcept {
  constexpr std::size_t max_spares = 1024;
  std::unique_lock lock(lock_);
  if (spare_events_[timed].size() < max_spares) return spare_events_[timed].push_back(event);
  lock.unlock();
  quietly([&] { api.cuEventDestroy(event); });
}

}  // namespace headrace::driver::cuda

#endif
