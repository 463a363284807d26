#ifdef HEADRACE_WITH_CUDA

#include "driver/cuda/cuda_function.hpp"

#include <nvtx3/nvToolsExt.h>

#include <array>
#include <utility>

#include "base/fail.hpp"
#include "base/host_pool.hpp"
#include "base/log.hpp"
#include "driver/cuda/nvrtc.hpp"
#include "driver/kernel_cache.hpp"
#include "driver/refusals.hpp"

namespace headrace::driver::cuda {
namespace {

// Every GPU and driver accepts 4096 bytes of arguments, and a user's have at most 32 each.
constexpr std::size_t max_arguments = 128;
// What a module is taken to hold, which the driver does not say.
constexpr std::size_t module_bytes = 256 << 10;

/// A pointer to each argument's value, as the driver takes them. It copies the values at once.
class ArgumentPointers {
 public:
  explicit ArgumentPointers(std::span<const detail::BoundArgument> arguments) {
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      const detail::BoundArgument& argument = arguments[index];
      if (argument.scalar_size != 0) {
        values_[index] = const_cast<std::byte*>(argument.scalar_data());
      } else {
        addresses_[index] = address_of(argument.region);
        values_[index] = &addresses_[index];
      }
    }
  }
  ArgumentPointers(const ArgumentPointers&) = delete;
  ArgumentPointers& operator=(const ArgumentPointers&) = delete;

  void** data() { return values_.data(); }

 private:
  std::array<CUdeviceptr, max_arguments> addresses_;
  std::array<void*, max_arguments> values_;
};

}  // namespace

std::unique_ptr<Function> CudaDevice::build(const std::string& name, const KernelSource& source) {
  check_usable();
  const int driver_major = api.version / 1000;
  const auto self = std::static_pointer_cast<CudaDevice>(shared_from_this());
  const KernelCache cache = KernelCache::from_environment();
  const std::string key = KernelCache::key(
      fmt::format("{}, CUDA {}, sm_{}", describe_compiler(driver_major, architecture_),
                  api.version_text(), architecture_),
      name, source.cuda, source.cuda_options);
  if (const std::optional<std::string> image = cache.load(key)) {
    try {
      return std::make_unique<CudaFunction>(self, name, *image);
    } catch (const Error& error) {
      if (lost()) throw;
      log_message(LogLevel::info, "a cached kernel is compiled again: {}", error.what());
    }
  }
  const std::string image =
      compile({name, source.cuda, source.cuda_options, architecture_, driver_major}).image;
  auto function = std::make_unique<CudaFunction>(self, name, image);
  cache.store(key, image);
  return function;
}

CudaFunction::CudaFunction(std::shared_ptr<CudaDevice> device, std::string name,
                           const std::string& image)
    : device_(std::move(device)), name_(std::move(name)) {
  const CudaDevice::Scope scope(*device_);
  device_->check(device_->api.cuModuleLoadData(&module_, image.data()),
                 fmt::format("load kernel \"{}\"", name_));
  try {
    inspect();
  } catch (...) {
    device_->api.cuModuleUnload(module_);
    throw;
  }
}

// Asking for the attributes also finishes a lazy load here, instead of in the first launch.
void CudaFunction::inspect() {
  const Api& api = device_->api;
  const CUresult found = api.cuModuleGetFunction(&function_, module_, name_.c_str());
  if (found == CUDA_ERROR_NOT_FOUND) {
    fail(ErrorCode::build_failed,
         R"(kernel "{0}": its CUDA source defines no `extern "C" __global__ void {0}`)", name_);
  }
  const auto check = [&](CUresult result) { device_->check(result, "prepare a kernel"); };
  check(found);
  int static_bytes = 0;
  check(api.cuFuncGetAttribute(&max_threads_, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function_));
  check(api.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function_));
  // Without this a launch may ask for only 48 KiB.
  max_shared_bytes_ =
      device_->attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - static_bytes;
  check(api.cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               max_shared_bytes_));
  if (api.cuFuncGetParamInfo == nullptr) return;
  std::vector<std::size_t>& sizes = parameter_sizes_.emplace();
  std::size_t offset = 0;
  std::size_t size = 0;
  while (api.cuFuncGetParamInfo(function_, sizes.size(), &offset, &size) == CUDA_SUCCESS) {
    sizes.push_back(size);
  }
}

// Unloading may wait for other libraries' work too, which no caller here can afford.
CudaFunction::~CudaFunction() {
  post_to_host(continuation_priority, [device = device_, module = module_] {
    device->release_when_idle(module_bytes,
                              [&api = device->api, module] { api.cuModuleUnload(module); });
  });
}

// The driver takes each argument's size from the kernel, and would read a wrong one without a word.
void CudaFunction::check_call(const LaunchShape& shape,
                              std::span<const detail::BoundArgument> arguments) const {
  check_block_limits(name_, shape, max_threads_, max_shared_bytes_);
  if (arguments.size() > max_arguments) {
    reject("kernel \"{}\": at most {} arguments, got {}", name_, max_arguments, arguments.size());
  }
  if (!parameter_sizes_) return;
  if (arguments.size() != parameter_sizes_->size()) {
    reject("kernel \"{}\" takes {} arguments, got {}", name_, parameter_sizes_->size(),
           arguments.size());
  }
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::size_t scalar = arguments[index].scalar_size;
    const std::size_t size = scalar != 0 ? scalar : sizeof(CUdeviceptr);
    if (size == (*parameter_sizes_)[index]) continue;
    reject("kernel \"{}\" takes {} bytes as argument {}, got {} of {} bytes", name_,
           (*parameter_sizes_)[index], index, scalar != 0 ? "a scalar" : "a buffer's address",
           size);
  }
}

void CudaFunction::launch(CUstream stream, const LaunchShape& shape,
                          std::span<const detail::BoundArgument> arguments) const {
  check_call(shape, arguments);
  ArgumentPointers values(arguments);
  const CudaDevice::Scope scope(*device_);
  nvtxRangePushA(name_.c_str());
  const CUresult result = device_->api.cuLaunchKernel(
      function_, shape.grid.x, shape.grid.y, shape.grid.z, shape.block.x, shape.block.y,
      shape.block.z, shape.shared_bytes, stream, values.data(), nullptr);
  nvtxRangePop();
  if (result != CUDA_SUCCESS) device_->check(result, fmt::format("launch kernel \"{}\"", name_));
}

CUgraphNode CudaFunction::add_to(CUgraph graph, std::span<const CUgraphNode> after,
                                 const LaunchShape& shape,
                                 std::span<const detail::BoundArgument> arguments) const {
  check_call(shape, arguments);
  ArgumentPointers values(arguments);
  const CUDA_KERNEL_NODE_PARAMS_v2 node = {
      .func = function_,
      .gridDimX = shape.grid.x,
      .gridDimY = shape.grid.y,
      .gridDimZ = shape.grid.z,
      .blockDimX = shape.block.x,
      .blockDimY = shape.block.y,
      .blockDimZ = shape.block.z,
      .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
      .kernelParams = values.data()};
  CUgraphNode added = nullptr;
  device_->check(
      device_->api.cuGraphAddKernelNode(&added, graph, after.data(), after.size(), &node),
      "add a kernel to a CUDA graph");
  return added;
}

}  // namespace headrace::driver::cuda

#endif
