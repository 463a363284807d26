// Devices that are not at hand, played by PoCL with some of its answers changed.

#ifdef HEADRACE_WITH_OPENCL

#include <atomic>
#include <cstring>
#include <map>

#include "driver/registry.hpp"
#include "headrace/graph.hpp"
#include "headrace/ops.hpp"
#include "opencl/fixture.hpp"
#include "support/tensors.hpp"

namespace headrace::test {
namespace {

using driver::opencl::Api;

/// Changes the process's table of functions for as long as a test lasts.
class OtherOpencl : public ::testing::Test {
 protected:
  void SetUp() override {
    if (api().devices.size() != 2) GTEST_SKIP() << "it needs PoCL's two devices";
    real = api();
    table().clGetDeviceInfo = [](cl_device_id device, cl_device_info what, std::size_t room,
                                 void* value, std::size_t* size) {
      const auto changed = answers.find({device, what});
      if (changed == answers.end()) return real.clGetDeviceInfo(device, what, room, value, size);
      return give(changed->second, value, size);
    };
    table().clGetKernelWorkGroupInfo = [](cl_kernel kernel, cl_device_id device,
                                          cl_kernel_work_group_info what, std::size_t room,
                                          void* value, std::size_t* size) {
      if (what == CL_KERNEL_WORK_GROUP_SIZE && is_heavy(kernel)) {
        ++heavy_kernels;
        return give(bytes_of(std::size_t{128}), value, size);
      }
      return real.clGetKernelWorkGroupInfo(kernel, device, what, room, value, size);
    };
  }
  void TearDown() override {
    if (IsSkipped()) return;
    table().clGetDeviceInfo = real.clGetDeviceInfo;
    table().clGetKernelWorkGroupInfo = real.clGetKernelWorkGroupInfo;
    answers.clear();
    heavy_code.clear();
    heavy_kernels = 0;
  }

  static Api& table() { return const_cast<Api&>(api()); }
  template <class T>
  static std::string bytes_of(T value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  static cl_int give(const std::string& bytes, void* value, std::size_t* size) {
    if (value != nullptr) std::memcpy(value, bytes.data(), bytes.size());
    if (size != nullptr) *size = bytes.size();
    return CL_SUCCESS;
  }
  static void set_type(std::size_t device, cl_device_type type) {
    answers[{real.devices[device], CL_DEVICE_TYPE}] = bytes_of(type);
  }
  static bool is_heavy(cl_kernel kernel) {
    auto* const program =
        driver::opencl::info<cl_program>(real.clGetKernelInfo, kernel, CL_KERNEL_PROGRAM);
    const std::string source =
        driver::opencl::info_text(real.clGetProgramInfo, program, CL_PROGRAM_SOURCE);
    return !heavy_code.empty() && source.find(heavy_code) != std::string::npos;
  }

  /// A device that is open has its properties and its kernels already, so this opens it afresh.
  static Context first_device() {
    const Owned<cl_context> native(
        api().clCreateContext(nullptr, 1, real.devices.data(), nullptr, nullptr, nullptr));
    return Context::adopt(DeviceKind::opencl, native.get());
  }
  /// Expects what the CPU gives, and tells how many launches the CPU had to run.
  std::ptrdiff_t fallbacks_of(const Value& y) {
    const Executable executable = graph.compile(first_device(), {y});
    for (int run = 0; run < 2; ++run) {
      EXPECT_TRUE(
          test::agrees(executable.run(feeds).at(y).to_host(), graph.run(feeds, {y}).at(y), 1e-4));
    }
    return std::ranges::count(executable.prepare().launches, true,
                              &PlanSummary::Launch::falls_back);
  }
  Value input(const Shape& shape) {
    const Value x = graph.placeholder("x" + std::to_string(feeds.size()), DType::f32, shape);
    feeds[x] = test::noise<float>(shape, -1, 1);
    return x;
  }

  static inline Api real;
  static inline std::map<std::pair<cl_device_id, cl_device_info>, std::string> answers;
  static inline std::string heavy_code;  ///< A kernel that holds this allows only 128 threads.
  static inline std::atomic<int> heavy_kernels = 0;
  Graph graph;
  Feeds feeds;
};

TEST_F(OtherOpencl, AnAcceleratorThatIsNoGpuComesLastAndIsNotChosen) {
  set_type(0, CL_DEVICE_TYPE_ACCELERATOR);
  EXPECT_TRUE(driver::usable_gpus(DeviceKind::opencl).empty());
  EXPECT_NE(Context("auto").device(), "opencl:0");

  set_type(1, CL_DEVICE_TYPE_GPU);
  EXPECT_EQ(driver::usable_gpus(DeviceKind::opencl), std::vector<std::string>{"opencl:1"});
  Api fresh = api();
  fresh.devices.clear();
  EXPECT_EQ(find_devices(fresh), "");
  EXPECT_EQ(fresh.devices.front(), real.devices[1]);
}

TEST_F(OtherOpencl, AGpuWithout64BitIntegersIsPassedOverAndRefusesGraphsPlainly) {
  set_type(0, CL_DEVICE_TYPE_GPU);
  answers[{real.devices[0], CL_DEVICE_PROFILE}] = "EMBEDDED_PROFILE";
  EXPECT_NE(Context("auto").device(), "opencl:0");
  const Value y = relu(input({2}));
  EXPECT_FAILS(graph.compile(first_device(), {y}).run(feeds), unsupported, "64-bit integers");
}

TEST_F(OtherOpencl, MesaWithNoDeviceIsToldHowToShowOne) {
  Api mesa = real;
  mesa.devices.clear();
  mesa.clGetPlatformInfo = [](cl_platform_id, cl_platform_info, std::size_t, void* value,
                              std::size_t* size) { return give("rusticl", value, size); };
  mesa.clGetDeviceIDs = [](cl_platform_id, cl_device_type, cl_uint, cl_device_id*, cl_uint*) {
    return CL_DEVICE_NOT_FOUND;
  };
  const std::string problem = find_devices(mesa);
  EXPECT_TRUE(mentions(problem, {"rusticl has no device", "RUSTICL_ENABLE"}));
  EXPECT_FALSE(mentions(problem, {"install"}));
}

TEST_F(OtherOpencl, AProductWhoseTileNeedsTooManyRegistersTakesASmallerOne) {
  // With one compute unit, the largest tile that the sizes fill is chosen.
  answers[{real.devices[0], CL_DEVICE_MAX_COMPUTE_UNITS}] = bytes_of(cl_uint{1});
  heavy_code = "#define ROWS 128";
  EXPECT_EQ(fallbacks_of(matmul(input({130, 3}), input({3, 130}))), 0);
  EXPECT_EQ(heavy_kernels, 1);
}

TEST_F(OtherOpencl, TheCpuRunsEachKernelThatCannotHaveAWholeGroup) {
  heavy_code = "KERNEL";
  const Value known = graph.constant(test::noise<float>({4, 3, 3, 3}, -1, 1));
  const Value image = convolution(convolution(input({1, 3, 8, 8}), known), input({2, 4, 3, 3}));
  // Two convolutions, the packing of the second one's filters, and a copy into another order at
  // least.
  EXPECT_GE(fallbacks_of(image), 4);
}

}  // namespace
}  // namespace headrace::test

#endif
