// From source, or from the cache, to a kernel.

#ifdef HEADRACE_WITH_OPENCL

#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/exit.hpp"
#include "driver/kernel_cache.hpp"
#include "driver/opencl/opencl_function.hpp"

namespace headrace::driver::opencl {
namespace {

class Builder {
 public:
  Builder(OpenclDevice& device, const std::string& name, const KernelSource& source)
      : device_(device), api_(device.api), id_(device.id()), name_(name), source_(source.opencl) {
    for (const std::string& option : source.opencl_options) options_ += " " + option;
    // PoCL's devices share the cache that makes launches collide, and no event can order launches
    // on two devices. An option of its own gives each device separate entries.
    if (device.must_keep_launches_apart()) {
      const std::string& id = device.properties().id;
      options_ += " -DHEADRACE_DEVICE=" + id.substr(id.find(':') + 1);
    }
    const std::string compiler =
        fmt::format("{}, {}, {}, {}", platform_text(id_, CL_PLATFORM_VERSION),
                    info_text(api_.clGetDeviceInfo, id_, CL_DEVICE_VERSION),
                    device.properties().name, device.properties().driver_version.value_or(""));
    key_ = KernelCache::key(compiler, name, source_, {options_});
  }

  // An entry is the parameters, a newline and the binary, which need not describe them itself.
  std::unique_ptr<Function> from_cache() const {
    const std::optional<std::string> entry = cache_.load(key_);
    if (!entry) return nullptr;
    const std::size_t end = entry->find('\n');
    const std::size_t size = entry->size() - (end + 1);
    const auto* binary = reinterpret_cast<const unsigned char*>(entry->data()) + (end + 1);
    cl_int result = CL_SUCCESS;
    const Owned<cl_program> program(api_.clCreateProgramWithBinary(
        device_.context(), 1, &id_, &size, &binary, nullptr, &result));
    if (result == CL_SUCCESS) result = build(program.get());
    Owned<cl_kernel> kernel;
    if (result == CL_SUCCESS) {
      kernel.reset(api_.clCreateKernel(program.get(), name_.c_str(), &result));
    }
    if (result == CL_SUCCESS) return finish(std::move(kernel), entry->substr(0, end));
    log_message(LogLevel::info, "{} refuses the cached kernel \"{}\" ({}), so it is compiled again",
                device_.properties().id, name_, describe(result));
    return nullptr;
  }

  std::unique_ptr<Function> from_source() const {
    const char* text = source_.c_str();
    cl_int result = CL_SUCCESS;
    const Owned<cl_program> program(
        api_.clCreateProgramWithSource(device_.context(), 1, &text, nullptr, &result));
    device_.check(result, "create a program");
    if (result = build(program.get()); result != CL_SUCCESS) {
      fail(ErrorCode::build_failed, "kernel \"{}\" did not compile for {} ({}):\n{}", name_,
           device_.properties().id, describe(result),
           info_text(api_.clGetProgramBuildInfo, program.get(), id_, CL_PROGRAM_BUILD_LOG));
    }
    Owned<cl_kernel> kernel(api_.clCreateKernel(program.get(), name_.c_str(), &result));
    if (result == CL_INVALID_KERNEL_NAME) {
      fail(ErrorCode::build_failed,
           R"(kernel "{0}": its OpenCL source defines no `__kernel void {0}`)", name_);
    }
    device_.check(result, "prepare a kernel");
    const std::string parameters = parameters_of(kernel.get());
    std::unique_ptr<Function> function = finish(std::move(kernel), parameters);
    if (cache_.keeps(key_)) keep(program.get(), parameters);
    return function;
  }

 private:
  cl_int build(cl_program program) const {
    return api_.clBuildProgram(program, 1, &id_, options_.c_str(), nullptr, nullptr);
  }

  std::string parameters_of(cl_kernel kernel) const {
    cl_uint count = 0;
    device_.check(api_.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof(count), &count, nullptr),
                  "count a kernel's parameters");
    std::string parameters;
    for (cl_uint index = 0; index < count; ++index) {
      cl_kernel_arg_address_qualifier space = 0;
      device_.check(api_.clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_ADDRESS_QUALIFIER,
                                            sizeof(space), &space, nullptr),
                    "describe a kernel's parameters");
      if (space != CL_KERNEL_ARG_ADDRESS_LOCAL) {
        parameters += space == CL_KERNEL_ARG_ADDRESS_PRIVATE ? scalar_parameter : buffer_parameter;
      } else if (index + 1 == count) {
        parameters += local_parameter;
      } else {
        fail(ErrorCode::build_failed,
             "kernel \"{}\": only its last parameter may be __local, but parameter {} is", name_,
             index);
      }
    }
    return parameters;
  }

  void keep(cl_program program, const std::string& parameters) const {
    const auto size = info<std::size_t>(api_.clGetProgramInfo, program, CL_PROGRAM_BINARY_SIZES);
    std::string entry = parameters + '\n' + std::string(size, '\0');
    char* binary = entry.data() + parameters.size() + 1;
    if (size > 0 && api_.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof(binary), &binary,
                                          nullptr) == CL_SUCCESS) {
      cache_.store(key_, entry);
    }
  }

  std::unique_ptr<Function> finish(Owned<cl_kernel> kernel, std::string parameters) const {
    return std::make_unique<OpenclFunction>(
        std::static_pointer_cast<OpenclDevice>(device_.shared_from_this()), name_,
        std::move(kernel), std::move(parameters));
  }

  OpenclDevice& device_;
  const Api& api_;
  _cl_device_id* const id_;
  const std::string& name_;
  const std::string& source_;
  const KernelCache cache_ = KernelCache::from_environment();
  std::string options_ = "-cl-std=CL1.2 -cl-kernel-arg-info";
  std::string key_;
};

}  // namespace

bool OpenclDevice::divides_exactly() const {
  return (info<cl_device_fp_config>(api.clGetDeviceInfo, device_, CL_DEVICE_SINGLE_FP_CONFIG) &
          CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
}

std::unique_ptr<Function> OpenclDevice::build(const std::string& name, const KernelSource& source) {
  enter();
  const ExitDelay delay;
  refuse_if_exiting();
  const Builder builder(*this, name, source);
  if (std::unique_ptr<Function> cached = builder.from_cache()) return cached;
  return builder.from_source();
}

}  // namespace headrace::driver::opencl

#endif
