// `headrace doctor`, on machines that lack one thing or another.

#include <gtest/gtest.h>
#include <sys/wait.h>

#include "support/outcome.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::testing {
namespace {

class Doctor : public ::testing::Test {
 protected:
  /// Expects this exit status, and a working CPU whatever else is wrong.
  std::string doctor(int status) const {
    const std::string command =
        "'" HEADRACE_PROGRAM "' doctor >'" + (folder / "out").string() + "' 2>&1";
    const int result = std::system(command.c_str());
    std::string output = folder.read("out");
    EXPECT_TRUE(WIFEXITED(result) && WEXITSTATUS(result) == status) << result << '\n' << output;
    EXPECT_TRUE(mentions(line_of(output, "cpu ("), {"passed"}));
    return output;
  }
  static std::string line_of(const std::string& output, const std::string& start) {
    const std::size_t at = output.find("\n  " + start);
    return at == std::string::npos ? "" : output.substr(at, output.find('\n', at + 1) - at);
  }

  const test::ScratchFolder folder;
};

TEST_F(Doctor, SaysWhatToInstallWithNoDriver) {
  // These hide the machine's own.
  folder.write("libcuda.so.1", "");
  folder.write("libOpenCL.so.1", "");
  const ScopedVariable path("LD_LIBRARY_PATH", folder.path());
  const std::string output = doctor(0);
  EXPECT_TRUE(mentions(line_of(output, "cuda "), {"missing", "install"}));
  EXPECT_TRUE(mentions(line_of(output, "opencl "), {"missing", "install"}));
}

#ifdef HEADRACE_WITH_OPENCL

TEST_F(Doctor, SaysThatAnOpenclLoaderNeedsADriver) {
  const ScopedVariable vendors("OCL_ICD_VENDORS", folder.path());
  EXPECT_TRUE(mentions(line_of(doctor(0), "opencl "), {"missing", "install", "intel-opencl-icd"}));
}

TEST_F(Doctor, TestsEachOpenclDevice) {
  const std::string output = doctor(0);
  const std::string driver = line_of(output, "opencl ");
  if (mentions(driver, {"missing"})) GTEST_SKIP() << driver;
  EXPECT_TRUE(mentions(line_of(output, "opencl:0"), {"passed"}));
}

#endif

class DoctorOnStandIn : public Doctor {
 protected:
#ifdef HEADRACE_STAND_IN_FOLDER
  const ScopedVariable path{"LD_LIBRARY_PATH", HEADRACE_STAND_IN_FOLDER};
#else
  void SetUp() override { GTEST_SKIP() << "this build has no stand-in for CUDA"; }
#endif

  std::string with(const std::string& switches, int status = 0) const {
    const ScopedVariable variable("HEADRACE_STAND_IN", switches);
    return doctor(status);
  }
};

TEST_F(DoctorOnStandIn, RecognisesAStubAnOldDriverAndNoGpu) {
  EXPECT_TRUE(mentions(line_of(with("stub"), "cuda "), {"missing", "stub", "install"}));
  EXPECT_TRUE(mentions(line_of(with("version=11080"), "cuda "), {"missing", "older", "525"}));
  EXPECT_TRUE(mentions(line_of(with("devices=0"), "cuda "), {"missing", "no GPU", "nvidia-smi"}));
}

TEST_F(DoctorOnStandIn, NamesTheCompilerThatFitsTheDriver) {
  EXPECT_TRUE(mentions(line_of(with("version=12020"), "cuda "), {"CUDA 12.2", "NVRTC 12.0"}));
  EXPECT_TRUE(mentions(line_of(with("harsh"), "cuda "), {"found", "2 devices", "NVRTC 13.0"}));
}

TEST_F(DoctorOnStandIn, FailsForADeviceThatFaultsAndGoesOnToTheNext) {
  const std::string output = with("fault=1", 1);
  EXPECT_TRUE(mentions(line_of(output, "cuda:0"), {"FAILED", "lost"}));
  EXPECT_TRUE(mentions(line_of(output, "cuda:1"), {"passed"}));
}

}  // namespace
}  // namespace headrace::testing
