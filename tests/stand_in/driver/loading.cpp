// The one entry point, and starting up.

#include <string>

#include "stand_in/driver/state.hpp"

namespace stand_in {
namespace {

/// By name, then by the version that brought the signature.
using Table = std::map<std::string, std::map<int, void*>>;

CUresult wrong_signature() {
  violation("a function was asked for at a version where it has another signature");
}

// The other signatures of the functions that are served.
const struct OtherSignatures {
  OtherSignatures() {
    for (const auto& [name, version] :
         std::initializer_list<std::pair<const char*, int>>{{"cuCtxCreate", 2000},
                                                            {"cuCtxCreate", 11040},
                                                            {"cuCtxCreate", 12050},
                                                            {"cuCtxGetDevice", 13000},
                                                            {"cuCtxSynchronize", 13000},
                                                            {"cuStreamGetCtx", 12050},
                                                            {"cuDeviceTotalMem", 2000},
                                                            {"cuMemGetInfo", 2000},
                                                            {"cuMemAlloc", 2000},
                                                            {"cuMemFree", 2000},
                                                            {"cuStreamBeginCapture", 10000},
                                                            {"cuStreamWriteValue32", 8000},
                                                            {"cuStreamWriteValue64", 9000},
                                                            {"cuStreamWaitValue32", 8000},
                                                            {"cuGraphAddKernelNode", 10000},
                                                            {"cuGraphInstantiate", 10000}}) {
      forever<Table>()[name][version] = reinterpret_cast<void*>(wrong_signature);
    }
  }
} other_signatures;

CUresult get_address(const char* name, void** address, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult* /*status*/) {
  if (switches().stub != 0) return CUDA_ERROR_STUB_LIBRARY;
  if (version > switches().version) return CUDA_ERROR_INVALID_VALUE;
  // The CUDA runtime, which importing PyTorch starts, asks this first. It must find no driver.
  if (*name == 0) return CUDA_ERROR_STUB_LIBRARY;
  if (flags != CU_GET_PROC_ADDRESS_LEGACY_STREAM) violation("%s: stream 0 is left ambiguous", name);
  *address = nullptr;
  const auto versions = forever<Table>().find(name);
  if (versions == forever<Table>().end()) return CUDA_SUCCESS;
  const auto later = versions->second.upper_bound(version);
  if (later != versions->second.begin()) *address = std::prev(later)->second;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuInit, 2000)(unsigned flags) {
  require(flags == 0);
  ++counters().starts;
  require(switches().devices > 0, CUDA_ERROR_NO_DEVICE);
  if (!driver().initialized) start_executors();
  driver().initialized = true;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuDriverGetVersion, 2020)(int* version) {
  *version = switches().version;
  return CUDA_SUCCESS;
}

CUDA_FUNCTION(cuGetErrorName, 6000)(CUresult error, const char** name) {
  *name = nullptr;
#define STAND_IN_NAME(code) \
  if (error == CUDA_ERROR_##code) *name = "CUDA_ERROR_" #code;
  STAND_IN_NAME(INVALID_VALUE)
  STAND_IN_NAME(OUT_OF_MEMORY)
  STAND_IN_NAME(INVALID_IMAGE)
  STAND_IN_NAME(INVALID_CONTEXT)
  STAND_IN_NAME(NO_BINARY_FOR_GPU)
  STAND_IN_NAME(INVALID_HANDLE)
  STAND_IN_NAME(ILLEGAL_ADDRESS)
  STAND_IN_NAME(LAUNCH_FAILED)
  STAND_IN_NAME(NOT_SUPPORTED)
  STAND_IN_NAME(STREAM_CAPTURE_UNSUPPORTED)
  STAND_IN_NAME(STREAM_CAPTURE_INVALIDATED)
  return *name != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUDA_FUNCTION(cuGetErrorString, 6000)(CUresult /*error*/, const char** text) {
  *text = "refused by the stand-in";
  return CUDA_SUCCESS;
}

}  // namespace

Served::Served(const char* name, int version, void* address) {
  forever<Table>()[name][version] = address;
}

// Resolved when it is looked up, so that a driver older than CUDA 12 can lack it.
extern "C" PFN_cuGetProcAddress_v12000 resolve_get_address() {
  return switches().version >= 12000 ? get_address : nullptr;
}

}  // namespace stand_in

extern "C" [[gnu::ifunc("resolve_get_address")]] CUresult cuGetProcAddress_v2(
    const char* symbol, void** pfn, int cudaVersion, cuuint64_t flags,
    CUdriverProcAddressQueryResult* symbolStatus);
