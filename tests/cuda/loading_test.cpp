// What the CUDA driver does without a GPU.

#ifdef HEADRACE_WITH_CUDA

#include <gtest/gtest.h>

#include <filesystem>

#include "driver/cuda/api.hpp"
#include "driver/cuda/nvrtc.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

using driver::cuda::compile;
using driver::cuda::load_api;

TEST(CudaLoading, AMissingLibrarySaysWhatToInstall) {
  EXPECT_TRUE(mentions(load_api("libabsent.so.1").problem, {"libabsent.so.1", "install"}));
}

TEST(CudaLoading, ALibraryWithoutTheEntryPointOfCuda12IsTooOld) {
  EXPECT_TRUE(mentions(load_api("libm.so.6").problem, {"older than CUDA 12.0", "525"}));
}

TEST(CudaLoading, TheToolkitsStubIsRecognised) {
  if (!std::filesystem::exists(HEADRACE_CUDA_STUB))
    GTEST_SKIP() << "no stub at " HEADRACE_CUDA_STUB;
  EXPECT_TRUE(mentions(load_api(HEADRACE_CUDA_STUB).problem, {"stub", "install"}));
}

class Nvrtc : public ::testing::Test {
 protected:
  void SetUp() override {
    const std::string compiler = driver::cuda::describe_compiler(13);
    if (!compiler.starts_with("NVRTC")) GTEST_SKIP() << compiler;
  }
  const std::string source = R"(extern "C" __global__ void one(int* x) { *x = ONE; })";
};

TEST_F(Nvrtc, GivesMachineCodeForAGpuThatItKnows) {
  EXPECT_TRUE(compile({"one", source, {"-DONE=1"}, 90, 13}).image.starts_with("\177ELF"));
}

TEST_F(Nvrtc, GivesPtxForANewerGpu) {
  EXPECT_TRUE(mentions(compile({"one", source, {"-DONE=1"}, 990, 13}).image, {".entry one"}));
}

TEST_F(Nvrtc, ReportsSpillsOnRequest) {
  EXPECT_TRUE(mentions(compile({"one", source, {"-DONE=1", "--ptxas-options=-v"}, 80, 13}).log,
                       {"sm_80", " 0 bytes spill stores"}));
}

TEST_F(Nvrtc, RefusesAGpuThatIsTooOld) {
  EXPECT_FAILS(compile({"one", source, {}, 20, 13}), unsupported, "sm_20");
}

TEST_F(Nvrtc, CompilesForVoltaOrAsksForVersion12) {
  const std::string compiler = driver::cuda::describe_compiler(13, 70);
  EXPECT_TRUE(compiler.starts_with("NVRTC 12.") ||
              mentions(compiler, {"sm_70", "install NVRTC 12"}))
      << compiler;
}

TEST_F(Nvrtc, ABuildErrorCarriesTheLog) {
  EXPECT_FAILS(compile({"one", source, {}, 90, 13}), build_failed, "one.cu(1)", "ONE");
}

}  // namespace
}  // namespace headrace::test

#endif
