// How a GPU chooses among kernels. The other tests run with tuning off.

#include "graph/gpu_fixture.hpp"
#include "stand_in/stand_in.hpp"
#include "support/gate.hpp"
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
  const test::ScopedVariable tuning_{"HEADRACE_TUNING", std::nullopt};
};

class TuningPaths : public Tuning {
 protected:
  void SetUp() override {
    Tuning::SetUp();
    if (!test::stand_in::present() || context.properties().kind != DeviceKind::cuda)
      GTEST_SKIP() << "only the stand-in fails on request";
    y = relu(
        convolution(input(noise({1, 64, 3, 3})), weight({32, 64, 3, 3}, -0.1, 0.1), weight({32})));
  }

  void expect_dropped(const char* fault, std::string_view warning) {
    const auto run = [&] {
      const test::stand_in::Switch faulty(fault);
      EXPECT_EQ(count_kernels(check(), "library"), 0);
      EXPECT_EQ(logged("drops the kernel \"library convolution\""), 1);
      EXPECT_EQ(logged(warning), 1);
    };
    EXPECT_IN_NEW_PROCESS(run);
  }
};

TEST_F(Tuning, TimesEachProblemOnceAndSaysWhatItChose) {
  const auto run = [this] {
    const test::ScopedVariable cache("HEADRACE_KERNEL_CACHE", "off");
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
  const test::ScopedVariable off("HEADRACE_TUNING", "off");
  EXPECT_EQ(choice_of(check()), "not tuned");
  EXPECT_EQ(timings(), 0);
}

TEST_F(Tuning, GivesALaterProcessTheSameKernelWithNoTiming) {
  // The processes below start this test again, and must find the first one's folder.
  const std::optional<std::string> inherited = read_variable("HEADRACE_TEST_FOLDER");
  const ScratchFolder own;
  const std::filesystem::path folder = inherited ? path_of(*inherited) : own.path();
  const test::ScopedVariable passed_on("HEADRACE_TEST_FOLDER", folder);
  const test::ScopedVariable cache("HEADRACE_KERNEL_CACHE", folder / "kernels");
  const auto describe = [&](const char* file, bool measures) {
    const Executable executable = check();
    std::ofstream(folder / file) << executable.prepare().launches[0].kernel
                                 << choice_of(executable);
    EXPECT_EQ(timings() > 0, measures);
    if (inherited) std::filesystem::remove(own.path());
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
    const test::ScopedVariable cache("HEADRACE_KERNEL_CACHE", "off");
    stream = context.create_stream({.priority = urgent});
    EXPECT_EQ(choice_of(check()), "not tuned");
    EXPECT_EQ(timings(), 0);
    // That choice is not kept from a plan that has the time.
    EXPECT_THAT(choice_of(graph.compile(context, {y})), HasSubstr("the fastest of"));
  };
  EXPECT_IN_NEW_PROCESS(run);
}

// The debug log is written between two timings, and so can hold a tuner there.
class HeldTuning : public Tuning {
 protected:
  void hold_at_first_timing() {
    set_logger(
        [gate = gate, count = timed](LogLevel /*level*/, std::string_view message) {
          if (message.find(" takes ") != std::string_view::npos && ++*count == 1) gate.pass();
        },
        LogLevel::debug);
  }

  const test::Gate gate;
  const std::shared_ptr<std::atomic<int>> timed = std::make_shared<std::atomic<int>>(0);

 private:
  const test::ScopedVariable cache_{"HEADRACE_KERNEL_CACHE", "off"};
};

TEST_F(HeldTuning, DelaysNoUrgentRunOfTheSamePlan) {
  const int urgent = context.priority_range().most_urgent;
  if (urgent == 0) GTEST_SKIP() << "the device has no priorities";
  const auto run = [&] {
    hold_at_first_timing();
    const Executable executable = graph.compile(context, {y});
    const headrace::Run usual = executable.run_async(stream, feeds);
    gate.await_arrivals();
    const Tensor first =
        executable.run(context.create_stream({.priority = urgent, .non_blocking = true}), feeds)
            .at(y);
    gate.open();
    EXPECT_EQ(numbers(usual.get().at(y)), numbers(first));
    EXPECT_EQ(*timed, 1);
  };
  EXPECT_IN_NEW_PROCESS(run);
}

TEST_F(HeldTuning, EndsWhenItsRunIsCancelled) {
  const auto run = [&] {
    hold_at_first_timing();
    const Executable executable = graph.compile(context, {y});
    const headrace::Run cancelled = executable.run_async(stream, feeds);
    gate.await_arrivals();
    cancelled.cancel();
    gate.open();
    EXPECT_TRUE(fails(ErrorCode::cancelled, "cancelled", [&] { cancelled.get(); }));
    stream.synchronize();
    EXPECT_EQ(*timed, 1);
    EXPECT_THAT(choice_of(executable), HasSubstr("the fastest of"));
  };
  EXPECT_IN_NEW_PROCESS(run);
}

TEST_F(TuningPaths, FindAWrongSumBehindAnyEpilogue) {
  const auto run = [this] {
    const test::stand_in::Switch wrong("cublas_wrong");
    const Value x = input(noise({4, 16384}));
    const Value narrow = matmul(x, weight({16384, 1}, -0.01, 0.01)) + weight({1});
    const Value wide = matmul(x, weight({16384, 4}, -0.01, 0.01)) + weight({4});
    for (const Value& each : {narrow, clip(wide, -1, 1), clip(wide, -9, -5), gelu(wide)}) {
      y = each;
      EXPECT_EQ(count_kernels(check({.tune = false}), "library"), 0);
    }
  };
  EXPECT_IN_NEW_PROCESS(run);
}

TEST_F(TuningPaths, KeepAChoiceThatALibraryDeclinesForOneSize) {
  const auto run = [this] {
    y = matmul(input(noise({8, 128})), weight({128, 128}));
    const std::string choice = choice_of(check());
    const std::ptrdiff_t first = timings();
    {
      const test::stand_in::Switch declining("cublas_declines");
      EXPECT_EQ(count_kernels(check(), "library"), 0);
    }
    EXPECT_EQ(choice_of(check()), choice);
    EXPECT_EQ(timings(), first);
  };
  EXPECT_IN_NEW_PROCESS(run);
}

TEST_F(TuningPaths, TimeKernelsSinglyIfNoGraphCanBeMade) {
  const auto run = [this] {
    const test::stand_in::Switch failing("graphs_fail");
    y = matmul(input(noise({1, 32})), weight({32, 16}));
    EXPECT_THAT(choice_of(check()), HasSubstr("the fastest of"));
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
