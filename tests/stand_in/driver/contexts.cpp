// Devices and contexts.

#include <cstdio>

#include "stand_in/driver/devices.hpp"
#include "stand_in/driver/state.hpp"

namespace stand_in {
namespace {

// A handle that is not the ordinal catches code that takes one for the other.
constexpr CUdevice first_handle = 100;

int ordinal_of(CUdevice device) {
  require(device >= first_handle && device < first_handle + switches().devices,
          CUDA_ERROR_INVALID_DEVICE);
  return device - first_handle;
}

CUcontext make_context(int ordinal) {
  const auto context = std::make_shared<Context>();
  context->device = ordinal;
  context->legacy = std::make_shared<Stream>();
  context->legacy->context = context.get();
  return driver().contexts.add(context);
}

CUcontext primary_of(CUdevice device) {
  CUcontext& primary = forever<std::map<int, CUcontext>>()[ordinal_of(device)];
  if (primary == nullptr) primary = make_context(ordinal_of(device));
  return primary;
}

int attribute_of(CUdevice_attribute attribute, int ordinal) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return architecture_of(ordinal) / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return architecture_of(ordinal) % 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return shared_memory_of(ordinal);
    case CU_DEVICE_ATTRIBUTE_INTEGRATED:
      return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 4;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
      return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
      return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return 0x7fffffff;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return 65535;
    case CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_STREAM_WAIT_VALUE_NOR:
      return switches().no_attributes == 0 ? 1 : 0;
    default:
      throw CUDA_ERROR_INVALID_VALUE;  // It has no clocks, caches or bus to tell of.
  }
}

CUDA_FUNCTION(cuDeviceGetCount, 2000)(int* count) {
  *count = switches().devices;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDeviceGet, 2000)(CUdevice* device, int ordinal) {
  *device = first_handle + ordinal_of(first_handle + ordinal);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDeviceGetName, 2000)(char* name, int room, CUdevice device) {
  std::snprintf(name, room, "Stand-in %d (not a GPU)", ordinal_of(device));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDeviceGetPCIBusId, 4010)(char* id, int room, CUdevice device) {
  std::snprintf(id, room, "0000:%02d:00.0", ordinal_of(device));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDeviceGetAttribute, 2000)(int* value, CUdevice_attribute which, CUdevice device) {
  *value = attribute_of(which, ordinal_of(device));
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDeviceTotalMem, 3020)(std::size_t* bytes, CUdevice device) {
  ordinal_of(device);
  *bytes = device_memory;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDeviceCanAccessPeer, 4000)(int* can, CUdevice device, CUdevice peer) {
  *can = ordinal_of(device) != ordinal_of(peer) && switches().no_attributes == 0 ? 1 : 0;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDevicePrimaryCtxRetain, 7000)(CUcontext* context, CUdevice device) {
  *context = primary_of(device);
  ++driver().contexts.at(*context)->references;
  ++counters().retains;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDevicePrimaryCtxRelease, 11000)(CUdevice device) {
  Context& context = *driver().contexts.at(primary_of(device));
  require(context.references > 0, CUDA_ERROR_INVALID_CONTEXT);
  --context.references;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDevicePrimaryCtxGetState, 7000)(CUdevice device, unsigned* flags, int* active) {
  *flags = 0;
  *active = driver().contexts.at(primary_of(device))->references > 0 ? 1 : 0;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxCreate, 3020)(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  *context = make_context(ordinal_of(device));
  driver().contexts.at(*context)->references = 1;
  context_stack().push_back(*context);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxGetCurrent, 4000)(CUcontext* context) {
  *context = context_stack().empty() ? nullptr : context_stack().back();
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxPushCurrent, 4000)(CUcontext context) {
  driver().contexts.at(context);
  context_stack().push_back(context);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxPopCurrent, 4000)(CUcontext* context) {
  if (context_stack().empty()) violation("cuCtxPopCurrent has nothing to pop");
  if (context != nullptr) *context = context_stack().back();
  context_stack().pop_back();
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxGetDevice, 2000)(CUdevice* device) {
  *device = first_handle + current_context().device;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxGetId, 12000)(CUcontext context, unsigned long long* id) {
  driver().contexts.at(context);
  *id = reinterpret_cast<std::uintptr_t>(context);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxGetStreamPriorityRange, 5050)(int* least, int* greatest) {
  current_context();
  *least = 0;
  *greatest = most_urgent_priority;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxEnablePeerAccess, 4000)(CUcontext handle, unsigned flags) {
  const Context* const peer = driver().contexts.at(handle).get();
  require(flags == 0);
  require(peer->device != current_context().device && switches().no_attributes == 0,
          CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
  require(current_context().peers.insert(peer).second, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuCtxSynchronize, 2000)() {
  const Context& context = current_context();
  forbid_in_capture();
  forbid_captures_in(context);
  block_until("all work in its context", [&] { return is_idle(context); });
  return context.fault;
}

}  // namespace
}  // namespace stand_in
