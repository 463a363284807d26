#ifdef HEADRACE_WITH_CUDA

#include "driver/cuda/nvrtc.hpp"

#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>

#include "base/fail.hpp"
#include "driver/cuda/toolkit.hpp"
#include "driver/exit.hpp"

#define HEADRACE_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)                   \
  X(nvrtcGetErrorString)            \
  X(nvrtcGetNumSupportedArchs)      \
  X(nvrtcGetSupportedArchs)         \
  X(nvrtcCreateProgram)             \
  X(nvrtcDestroyProgram)            \
  X(nvrtcCompileProgram)            \
  X(nvrtcGetProgramLogSize)         \
  X(nvrtcGetProgramLog)             \
  X(nvrtcGetCUBINSize)              \
  X(nvrtcGetCUBIN)                  \
  X(nvrtcGetPTXSize)                \
  X(nvrtcGetPTX)

namespace headrace::driver::cuda {
namespace {

struct Nvrtc {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator.
#define HEADRACE_DECLARE(name) decltype(&::name) name = nullptr;
  HEADRACE_NVRTC_FUNCTIONS(HEADRACE_DECLARE)
#undef HEADRACE_DECLARE
  int major = 0;
  int minor = 0;
  std::vector<int> architectures;
};

const Nvrtc* load_nvrtc(int driver_major) {
  const auto [handle, folder] = open_toolkit_library("libnvrtc", driver_major);
  if (handle == nullptr) return nullptr;
  auto nvrtc = std::make_unique<Nvrtc>();
#define HEADRACE_LOAD(name)                                                \
  nvrtc->name = reinterpret_cast<decltype(&::name)>(dlsym(handle, #name)); \
  if (nvrtc->name == nullptr) return nullptr;
  HEADRACE_NVRTC_FUNCTIONS(HEADRACE_LOAD)
#undef HEADRACE_LOAD
  guard_exit();
  int count = 0;
  nvrtc->nvrtcVersion(&nvrtc->major, &nvrtc->minor);
  nvrtc->nvrtcGetNumSupportedArchs(&count);
  nvrtc->architectures.resize(count);
  nvrtc->nvrtcGetSupportedArchs(nvrtc->architectures.data());
  // NVRTC asks for this one by name alone, which finds it only if it is on the path or loaded.
  dlopen(fmt::format("{}libnvrtc-builtins.so.{}.{}", folder, nvrtc->major, nvrtc->minor).c_str(),
         RTLD_NOW | RTLD_LOCAL);
  return nvrtc.release();
}

const Nvrtc* find_compiler(int driver_major) {
  if (driver_major >= newest_major) {
    static const Nvrtc* const newest = load_nvrtc(newest_major);
    return newest;
  }
  static const Nvrtc* const oldest = load_nvrtc(oldest_major);
  return oldest;
}

}  // namespace

std::string describe_compiler(int driver_major) {
  if (const Nvrtc* const nvrtc = find_compiler(driver_major)) {
    return fmt::format("NVRTC {}.{}", nvrtc->major, nvrtc->minor);
  }
  return fmt::format(
      "no libnvrtc.so.{0}, which kernels need; install the CUDA {0} toolkit, and set CUDA_HOME if "
      "it is not in /usr/local/cuda",
      std::clamp(driver_major, oldest_major, newest_major));
}

Compiled compile(const CompileRequest& request) {
  const Nvrtc* const nvrtc = find_compiler(request.driver_major);
  if (nvrtc == nullptr) {
    fail(ErrorCode::unavailable, "kernel \"{}\" cannot be compiled: {}", request.name,
         describe_compiler(request.driver_major));
  }
  const ExitDelay delay;
  refuse_if_exiting();
  int target = 0;
  for (const int known : nvrtc->architectures) {
    if (known <= request.architecture) target = std::max(target, known);
  }
  if (target == 0) {
    fail(ErrorCode::unsupported, "kernel \"{}\": NVRTC {}.{} no longer compiles for sm_{}",
         request.name, nvrtc->major, nvrtc->minor, request.architecture);
  }
  const bool machine_code = target == request.architecture;
  const std::string target_option =
      fmt::format("-arch={}_{}", machine_code ? "sm" : "compute", target);
  std::vector<const char*> options = {target_option.c_str()};
  // Left to itself, it raises the stack limit of the whole process.
  if (nvrtc->major > 12 || nvrtc->minor >= 4) options.push_back("--modify-stack-limit=false");
  for (const std::string& option : request.options) options.push_back(option.c_str());

  nvrtcProgram program = nullptr;
  nvrtcResult result = nvrtc->nvrtcCreateProgram(
      &program, request.source.c_str(), (request.name + ".cu").c_str(), 0, nullptr, nullptr);
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc->nvrtcDestroyProgram)> owner(
      &program, nvrtc->nvrtcDestroyProgram);
  const auto fetch = [&](auto get_size, auto get) {
    std::size_t size = 0;
    get_size(program, &size);
    std::string bytes(size, '\0');
    if (size > 0) get(program, bytes.data());
    return bytes;
  };
  if (result == NVRTC_SUCCESS) {
    result = nvrtc->nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  }
  std::string log = fetch(nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog);
  if (log.ends_with('\0')) log.pop_back();
  if (result != NVRTC_SUCCESS) {
    fail(ErrorCode::build_failed, "kernel \"{}\" did not compile for sm_{} ({}):\n{}", request.name,
         request.architecture, nvrtc->nvrtcGetErrorString(result), log);
  }
  return {machine_code ? fetch(nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN)
                       : fetch(nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX),
          std::move(log)};
}

}  // namespace headrace::driver::cuda

#endif
