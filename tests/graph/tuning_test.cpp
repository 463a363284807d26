// How a GPU chooses among kernels. The other tests run with tuning off.

#include "graph/gpu_fixture.hpp"
#include "stand_in/stand_in.hpp"
#include "support/new_process.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

using ::testing::HasSubstr;

// The tuner of a device lasts as long as the process may, so each test has one of its own.
class Tuning : public GpuTest {
 protected:
  std::string choice_of(const Executable& executable) const {
    for (const PlanSummary::Launch& launch : executable.prepare().launches) {
      if (!launch.choice.empty()) return launch.choice;
    }
    return "none";
  }
  Executable check(const CompileOptions& options = {}) {
    Executable executable = graph.compile(context, {y}, {}, options);
    expect_like_cpu(executable, y, [&] { return feeds; });
    return executable;
  }
  std::ptrdiff_t timings() const { return logged(" takes "); }

  Value y = relu(matmul(input(noise({8, 160})), weight({160, 16})) + weight({16}));

 private:
  const testing::ScopedVariable tuning_{"HEADRACE_TUNING", std::nullopt};
};

class TuningPaths : public Tuning {
 protected:
  void SetUp() override {
    Tuning::SetUp();
    if (!testing::stand_in::present() || context.properties().kind != DeviceKind::cuda)
      GTEST_SKIP() << "only the stand-in fails on request";
    y = relu(
        convolution(input(noise({1, 64, 3, 3})), weight({32, 64, 3, 3}, -0.1, 0.1), weight({32})));
  }

  void expect_dropped(const char* fault, std::string_view warning) {
    const auto run = [&] {
      const testing::stand_in::Switch faulty(fault);
      EXPECT_EQ(count_kernels(check(), "library"), 0);
      EXPECT_EQ(logged("drops the kernel \"library convolution\""), 1);
      EXPECT_EQ(logged(warning), 1);
    };
    EXPECT_IN_NEW_PROCESS(run);
  }
};

TEST_F(Tuning, TimesEachProblemOnceAndSaysWhatItChose) {
  const auto run = [this] {
    const testing::ScopedVariable cache("HEADRACE_KERNEL_CACHE", "off");
    EXPECT_THAT(choice_of(check()), HasSubstr("the fastest of"));
    const std::ptrdiff_t first = timings();
    EXPECT_GT(first, 1);
    EXPECT_THAT(choice_of(check()), HasSubstr("the fastest of"));
    EXPECT_EQ(timings(), first);
    EXPECT_EQ(logged("drops the kernel"), 0);
  };
  EXPECT_IN_NEW_PROCESS(run);
}

TEST_F(Tuning, CanBeSwitchedOffForAGraphOrAProcess) {
  EXPECT_EQ(choice_of(check({.tune = false})), "not tuned");
  const testing::ScopedVariable off("HEADRACE_TUNING", "off");
  EXPECT_EQ(choice_of(check()), "not tuned");
  EXPECT_EQ(timings(), 0);
}

TEST_F(Tuning, GivesALaterProcessTheSameKernelWithNoTiming) {
  // The processes below start this test again, and must find the first one's folder.
  const char* const inherited = std::getenv("HEADRACE_TEST_FOLDER");
  const ScratchFolder own;
  const std::filesystem::path folder = inherited != nullptr ? inherited : own.path();
  const testing::ScopedVariable passed_on("HEADRACE_TEST_FOLDER", folder);
  const testing::ScopedVariable cache("HEADRACE_KERNEL_CACHE", folder / "kernels");
  const auto describe = [&](const char* file, bool measures) {
    const Executable executable = check();
    std::ofstream(folder / file) << executable.prepare().launches[0].kernel
                                 << choice_of(executable);
    EXPECT_EQ(timings() > 0, measures);
    if (inherited != nullptr) std::filesystem::remove(own.path());
  };
  const auto first = [&] { describe("first", true); };
  const auto second = [&] { describe("second", false); };
  EXPECT_IN_NEW_PROCESS(first);
  EXPECT_IN_NEW_PROCESS(second);
  EXPECT_THAT(own.read("first"), HasSubstr("the fastest of"));
  EXPECT_EQ(own.read("second"), own.read("first"));
}

TEST_F(Tuning, IsLeftOutForAnUrgentStream) {
  const int urgent = context.priority_range().most_urgent;
  if (urgent == 0) GTEST_SKIP() << "the device has no priorities";
  const auto run = [&] {
    const testing::ScopedVariable cache("HEADRACE_KERNEL_CACHE", "off");
    stream = context.create_stream({.priority = urgent});
    EXPECT_EQ(choice_of(check()), "not tuned");
    EXPECT_EQ(timings(), 0);
    // That choice is not kept from a plan that has the time.
    EXPECT_THAT(choice_of(graph.compile(context, {y})), HasSubstr("the fastest of"));
  };
  EXPECT_IN_NEW_PROCESS(run);
}

TEST_F(TuningPaths, TryCudnnBesideTheirOwnKernels) {
  const auto run = [this] {
    check();
    EXPECT_GT(logged("library convolution takes"), 0);
    EXPECT_EQ(logged("drops the kernel"), 0);
  };
  EXPECT_IN_NEW_PROCESS(run);
}

TEST_F(TuningPaths, DropALibraryThatIsMissing) { expect_dropped("no_cudnn", "libcudnn"); }
TEST_F(TuningPaths, DropALibraryThatIsWrong) { expect_dropped("cudnn_wrong", "a wrong result"); }
TEST_F(TuningPaths, DropALibraryThatFails) { expect_dropped("cudnn_fails", "cuDNN could not"); }

}  // namespace
}  // namespace headrace::test
