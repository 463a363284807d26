// `headrace doctor`, on machines that lack one thing or another.

#include <gtest/gtest.h>

#include "support/outcome.hpp"
#include "support/scoped_variable.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

class Doctor : public ::testing::Test {
 protected:
  /// Expects this exit status, and a working CPU whatever else is wrong.
  std::string doctor(int status) const {
    const int result = test::run_program(HEADRACE_PROGRAM, "doctor", folder.path());
    std::string output = folder.read("stdout") + folder.read("stderr");
    EXPECT_EQ(result, status) << output;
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
  if (!test::on_linux) GTEST_SKIP() << "only Linux's loader lets a test hide the drivers";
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
  if (!test::on_linux) GTEST_SKIP() << "only ocl-icd lets a test hide the drivers";
  const ScopedVariable vendors("OCL_ICD_VENDORS", folder.path());
  EXPECT_TRUE(mentions(line_of(doctor(0), "opencl "), {"missing", "install", "intel-opencl-icd"}));
}

TEST_F(Doctor, TestsEachOpenclDevice) {
  const std::string output = doctor(0);
  const std::string driver = line_of(output, "opencl ");
  if (mentions(driver, {"missing"})) GTEST_SKIP() << driver;
  EXPECT_TRUE(mentions(line_of(output, "opencl:0"), {"passed"}));
}

TEST_F(Doctor, SaysWhenAnOpenclDeviceCannotRunGraphs) {
  const ScopedVariable small_groups("POCL_MAX_WORK_GROUP_SIZE", "128");
  const std::string output = doctor(0);
  if (!mentions(line_of(output, "opencl:0"), {"pthread"})) GTEST_SKIP() << "it needs PoCL";
  EXPECT_TRUE(mentions(line_of(output, "opencl:0"), {"passed, but graphs need groups of 256"}));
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

#ifdef HEADRACE_STAND_IN_FOLDER

TEST_F(DoctorOnStandIn, FindsNvrtcAsEachInstallerLaysItOut) {
  const std::filesystem::path stand_in = HEADRACE_STAND_IN_FOLDER;
  std::filesystem::create_symlink(stand_in / "libcuda.so.1", folder / "libcuda.so.1");
  const ScopedVariable only_the_driver("LD_LIBRARY_PATH", folder.path());
  if (std::system("/sbin/ldconfig -p | grep -q libnvrtc.so.12") == 0) {
    GTEST_SKIP() << "the loader finds this machine's own NVRTC 12 first";
  }

  struct Layout {
    const char *variable, *value, *libraries;
  };
  for (const auto [variable, value, libraries] : std::initializer_list<Layout>{
           {"CUDA_HOME", "", "lib64"},
           {"CUDA_HOME", "", "lib"},
           {"CUDA_PATH", "", "targets/x86_64-linux/lib"},
           {"CUDA_HOME", "", "nvidia/cuda_nvrtc/lib"},
           {"CUDA_HOME", "nvidia/", "nvidia/cu13/lib"},
           {"CONDA_PREFIX", "", "lib"},
           {"VIRTUAL_ENV", "", "lib/python3.11/site-packages/nvidia/cuda_nvrtc/lib"}}) {
    const test::ScratchFolder root;
    std::filesystem::create_directories(root / libraries);
    std::filesystem::create_symlink(stand_in / "libnvrtc.so.12",
                                    root / libraries / "libnvrtc.so.12");
    const ScopedVariable no_home("CUDA_HOME", std::nullopt), no_path("CUDA_PATH", std::nullopt);
    const ScopedVariable named(variable, root / value);
    EXPECT_TRUE(mentions(line_of(with("version=12020,devices=1"), "cuda "), {"NVRTC 12.0"}))
        << libraries;
  }
}

#endif

TEST_F(DoctorOnStandIn, FailsForADeviceThatFaultsAndGoesOnToTheNext) {
  const std::string output = with("fault=1", 1);
  EXPECT_TRUE(mentions(line_of(output, "cuda:0"), {"FAILED", "lost"}));
  EXPECT_TRUE(mentions(line_of(output, "cuda:1"), {"passed"}));
}

}  // namespace
}  // namespace headrace::test
