// Which GPU and which of the toolkit's libraries are taken, on machines of several kinds.

#ifdef HEADRACE_WITH_CUDA

#include "cuda/fixture.hpp"
#include "driver/cuda/nvrtc.hpp"
#include "driver/registry.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

/// Each test describes its machine in a new process, before CUDA starts.
class CudaChoiceDeathTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!stand_in::present()) GTEST_SKIP() << "it needs the stand-in for CUDA";
  }
};

TEST_F(CudaChoiceDeathTest, AutoPassesOverAGpuThatNoCompilerKnows) {
  const auto check = [] {
    stand_in::set("architecture=35");
    EXPECT_EQ(Context("auto").device(), "cuda:1");
    EXPECT_EQ(stand_in::count("retains"), 1);
    EXPECT_TRUE(mentions(driver::objection_to_graphs("cuda:0"), {"no longer compiles for sm_35"}));
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(CudaChoiceDeathTest, AutoTakesTheCpuWhileTheCompilerIsBroken) {
  const auto check = [] {
    stand_in::set("devices=1");
    stand_in::set("refuse=1");
    EXPECT_EQ(Context("auto").device(), "cpu");
    EXPECT_EQ(Context("auto").device(), "cuda:0");
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(CudaChoiceDeathTest, VoltaGetsTheLibrariesOfCuda12BesideANewerGpu) {
  const auto check = [] {
    stand_in::set("architecture=70");
    for (const char* const id : {"cuda:1", "cuda:0"}) {
      EXPECT_NO_THROW(
          cuda_kernel("increment", "(unsigned* word) { ++*word; }").build(Context(id)).get());
      EXPECT_NE(driver::open_device(id)->prepare_gemm(
                    {.m = 1, .n = 1, .k = 1, .a = {false, 1}, .b = {false, 1}}),
                nullptr);
    }
    EXPECT_EQ(driver::cuda::describe_compiler(13, 70), "NVRTC 12.0");
    EXPECT_EQ(driver::cuda::describe_compiler(13, 80), "NVRTC 13.0");
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(CudaOnStandIn, AnOldCublasIsNotGivenSizesThatItMayFailToLaunch) {
  const auto is_taken = [](std::int64_t batch, std::int64_t m, std::int64_t n) {
    return driver::open_device("cuda:0")->prepare_gemm(
               {.batch = batch, .m = m, .n = n, .k = 1, .a = {false, 1}, .b = {false, n}}) !=
           nullptr;
  };
  EXPECT_TRUE(is_taken(1, 655'360, 10));
  const stand_in::Switch older("cublas_version=120204");
  EXPECT_TRUE(is_taken(1, 65'535, 10));
  EXPECT_FALSE(is_taken(1, 655'360, 10));
  EXPECT_FALSE(is_taken(1, 10, 655'360));
  EXPECT_FALSE(is_taken(65'536, 10, 10));
}

}  // namespace
}  // namespace headrace::test

#endif
