#pragma once

#include <gtest/gtest.h>

#include <optional>
#include <string>
#include <vector>

#include "driver/cuda/api.hpp"
#include "headrace/context.hpp"
#include "stand_in/stand_in.hpp"
#include "support/outcome.hpp"

namespace headrace::test {

using driver::cuda::api;
using Words = std::vector<std::uint32_t>;

/// A function of the driver that Headrace itself does not call.
#define DRIVER(name, version) reinterpret_cast<PFN_##name##_v##version>(api().find(#name, version))

/// Makes a context current, as another library in the process would.
struct Current {
  explicit Current(NativeHandle context) {
    api().cuCtxPushCurrent(static_cast<CUcontext>(context));
  }
  ~Current() {
    CUcontext popped = nullptr;
    api().cuCtxPopCurrent(&popped);
  }
};

inline Kernel cuda_kernel(const std::string& name, const std::string& rest) {
  return Kernel(name, {.cuda = "extern \"C\" __global__ void " + name + rest});
}

inline bool is_before_sm_80(const Context& context) {
  return std::stod(context.properties().compute_capability.value()) < 8;
}

/// Keeps a stream's work running on the device itself, until it is opened.
class DeviceGate {
 public:
  explicit DeviceGate(const Stream& stream)
      : flag_(stream.context().memory_pool().allocate_pinned(4)) {
    static const Kernel spin =
        cuda_kernel("spin", "(volatile int* flag) { while (*flag == 0) {} }");
    spin.build(stream.context()).get();
    flag_.store_value(0);
    stream.launch(spin, {}, {in(flag_)});
  }
  ~DeviceGate() { open(); }
  void open() const { flag_.store_value(1); }

 private:
  Buffer flag_;
};

class Cuda : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!api().problem.empty()) GTEST_SKIP() << api().problem;
    context.emplace("cuda:0");
    stream.emplace(context->create_stream({.non_blocking = true}));
    // Loading a module may wait for the whole device, so it must not meet a closed DeviceGate.
    increment().build(*context).get();
  }
  static const Kernel& increment() {
    static const Kernel kernel = cuda_kernel("increment", "(unsigned* word) { ++*word; }");
    return kernel;
  }

  std::optional<Context> context;
  std::optional<Stream> stream;
};

class CudaOnStandIn : public Cuda {
 protected:
  void SetUp() override {
    if (!stand_in::present()) GTEST_SKIP() << "it needs the stand-in for CUDA";
    Cuda::SetUp();
  }
};

}  // namespace headrace::test
