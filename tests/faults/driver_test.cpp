// Each function in a driver's table is wrapped, so this works with a real driver too.

#include <map>
#include <mutex>

#include "driver/metal/api.hpp"
#include "executor/gpu/gpu_resources.hpp"
#include "faults/trial.hpp"
#include "stand_in/stand_in.hpp"
#include "support/test_device.hpp"

#ifdef HEADRACE_WITH_CUDA
#include "driver/cuda/api.hpp"
#endif
#ifdef HEADRACE_WITH_OPENCL
#include "driver/opencl/api.hpp"
#endif

namespace headrace::test {
namespace {

Countdown driver_calls;

/// What a call does to the number of live objects of a kind. CUDA's events and both drivers' queues
/// are left out, since a device keeps spare ones.
struct Effect {
  std::string_view kind;
  int change = 0;
};
const std::map<std::string_view, Effect> effects = {{"cuMemAlloc", {"memory", 1}},
                                                    {"cuMemHostAlloc", {"memory", 1}},
                                                    {"cuMemFree", {"memory", -1}},
                                                    {"cuMemFreeHost", {"memory", -1}},
                                                    {"cuModuleLoadData", {"programs", 1}},
                                                    {"cuModuleUnload", {"programs", -1}},
                                                    {"cuGraphInstantiateWithFlags", {"graphs", 1}},
                                                    {"cuGraphExecDestroy", {"graphs", -1}},
                                                    {"cuGraphCreate", {"graphs", 1}},
                                                    {"cuGraphDestroy", {"graphs", -1}},
                                                    {"clCreateBuffer", {"memory", 1}},
                                                    {"clCreateSubBuffer", {"memory", 1}},
                                                    {"clReleaseMemObject", {"memory", -1}},
                                                    {"clCreateProgramWithSource", {"programs", 1}},
                                                    {"clCreateProgramWithBinary", {"programs", 1}},
                                                    {"clReleaseProgram", {"programs", -1}},
                                                    {"clCreateKernel", {"kernels", 1}},
                                                    {"clReleaseKernel", {"kernels", -1}}};

struct Ledger {
  std::mutex mutex;  // Guards the members below.
  std::map<std::string_view, int> live, kept;
  std::string_view last_failed;
};
Ledger& ledger() {
  static auto* const instance = new Ledger;  // The library's threads outlive static objects.
  return *instance;
}

// Giving something back has nobody to report to, and nor has setting the thread's context or mode.
bool may_fail(std::string_view name) {
  return std::ranges::none_of(
      std::array{"Release", "Destroy", "Free", "Unload", "Unmap", "GetError", "Current",
                 "Exchange"},
      [&](const char* word) { return name.find(word) != std::string_view::npos; });
}

template <auto member, class Function, int refusal>
struct Failing;

template <auto member, class Result, class... Arguments, int refusal>
struct Failing<member, Result (*)(Arguments...), refusal> {
  static inline Result (*function)(Arguments...) = nullptr;
  static inline std::string_view name;
  static inline Effect effect;

  static Result call(Arguments... arguments) {
    if (may_fail(name) && driver_calls.strikes()) return refuse(arguments...);
    const Result result = function(arguments...);
    const std::lock_guard lock(ledger().mutex);
    if (effect.change != 0) ledger().live[effect.kind] += effect.change;
    return result;
  }

  static Result refuse(Arguments... arguments) {
    {
      const std::lock_guard lock(ledger().mutex);
      ledger().last_failed = name;
    }
    if constexpr (std::is_pointer_v<Result>) {
      *std::get<sizeof...(Arguments) - 1>(std::tuple(arguments...)) = refusal;
      return nullptr;
    } else {
      return static_cast<Result>(refusal);
    }
  }
};

template <auto member, int refusal, class Api>
void wrap(const Api& api, std::string_view name) {
  auto& entry = const_cast<Api&>(api).*member;
  using Wrapper = Failing<member, std::remove_reference_t<decltype(entry)>, refusal>;
  if (entry == Wrapper::call) return;
  Wrapper::name = name;
  if (effects.contains(name)) Wrapper::effect = effects.at(name);
  Wrapper::function = std::exchange(entry, Wrapper::call);
}

/// A message to Metal can fail only by giving nil for an object that it was to make.
template <auto member, class Result, class... Arguments>
void wrap_message(const driver::metal::Message<Result(Arguments...)>& message,
                  std::string_view selector) {
  using driver::metal::Id, driver::metal::Selector;
  if constexpr (std::is_same_v<Result, Id>) {
    static const auto send = message.send;
    static const std::string_view name = selector;
    if (!name.starts_with("new") && name != "commandBuffer" && name != "computeCommandEncoder")
      return;
    const_cast<driver::metal::Message<Result(Arguments...)>&>(message).send =
        [](Id receiver, Selector sent, Arguments... arguments) -> Id {
      if (!driver_calls.strikes()) return send(receiver, sent, arguments...);
      const std::lock_guard lock(ledger().mutex);
      ledger().last_failed = name;
      return nullptr;
    };
  }
}

/// Metal counts references itself, which only the stand-in tells.
std::map<std::string_view, int> live_metal_objects() {
  namespace stand_in = test::stand_in;
  std::map<std::string_view, int> live;
  if (!stand_in::present(stand_in::metal)) return live;
  for (const char* type : {"MTLBuffer", "MTLCommandQueue", "MTLCommandBuffer", "MTLFence",
                           "MTLSharedEvent", "MTLLibrary", "MTLComputePipelineState"}) {
    live[type] = static_cast<int>(stand_in::count(type, stand_in::metal));
  }
  return live;
}

void wrap_the_driver() {
#define HEADRACE_WRAP(receiver, name, selector, ...) \
  wrap_message<&driver::metal::MetalApi::name>(driver::metal::metal_api().name, selector);
  if (test_device().starts_with("metal")) {
    HEADRACE_METAL_MESSAGES(HEADRACE_WRAP)
  }
#undef HEADRACE_WRAP
#ifdef HEADRACE_WITH_CUDA
#define HEADRACE_WRAP(name, version) \
  wrap<&driver::cuda::Api::name, CUDA_ERROR_OUT_OF_MEMORY>(driver::cuda::api(), #name);
  if (test_device().starts_with("cuda")) {
    HEADRACE_CUDA_FUNCTIONS(HEADRACE_WRAP)
  }
#undef HEADRACE_WRAP
#endif
#ifdef HEADRACE_WITH_OPENCL
#define HEADRACE_WRAP(name) \
  wrap<&driver::opencl::Api::name, CL_OUT_OF_RESOURCES>(driver::opencl::api(), #name);
  if (test_device().starts_with("opencl")) {
    HEADRACE_OPENCL_FUNCTIONS(HEADRACE_WRAP)
  }
#undef HEADRACE_WRAP
#endif
}

void check_that_nothing_is_live() {
  const auto is_empty = [] {
    const std::lock_guard lock(ledger().mutex);
    for (const auto& [type, count] : live_metal_objects()) ledger().live[type] = count;
    return std::ranges::all_of(
        ledger().live, [](const auto& kind) { return kind.second == ledger().kept[kind.first]; });
  };
  const bool freed = eventually(is_empty);
  const std::lock_guard lock(ledger().mutex);
  EXPECT_TRUE(freed) << ::testing::PrintToString(ledger().live);
  if (::testing::Test::HasFailure()) ADD_FAILURE() << "the call was " << ledger().last_failed;
}

class DriverFaults : public ::testing::Test {
 protected:
  void SetUp() override {
    if (on_cpu()) GTEST_SKIP() << "the CPU has no driver to call";
    wrap_the_driver();
    device.emplace(test_device());
    if (on_metal) Trial(Context(test_device()), true).run(1);  // Its check against the CPU.
    device->create_stream();
    faults.arm = [](std::int64_t number) { driver_calls.arm(number); };
    faults.disarm = [] { return driver_calls.disarm(); };
    const std::lock_guard lock(ledger().mutex);
    ledger().kept.clear();
    if (on_metal) ledger().kept["MTLComputePipelineState"] = 2;  // They copy and fill.
  }

  const bool on_cuda = test_device().starts_with("cuda");
  const bool on_metal = test_device().starts_with("metal");
  std::optional<Context> device;  // Keeps the device open, with its spare events, between trials.
  Faults faults{.make_context = [] { return Context(test_device()); },
                .check_for_leaks = check_that_nothing_is_live};
};

TEST_F(DriverFaults, EachCallOfAFirstRunMayFail) {
  faults.plain = !on_cuda;  // Each trial builds its kernels again, which takes PoCL long.
  EXPECT_GT(fail_each_in_turn(faults).reported, on_metal ? 10 : 20);
}

TEST_F(DriverFaults, EachCallOfRunsWithBuiltKernelsMayFail) {
  detail::GpuResources::of(*device);  // From here on, that context keeps the kernels.
  faults.rounds = on_cuda ? 4 : 2;
  const bool counts_graphs = on_cuda && test::stand_in::present();
  const std::uint64_t before = counts_graphs ? test::stand_in::count("graph_launches") : 0;
  Trial(Context(test_device()), false).run(faults.rounds);
  EXPECT_TRUE(!counts_graphs || test::stand_in::count("graph_launches") > before);
  {
    const std::lock_guard lock(ledger().mutex);
    for (const char* kind : {"programs", "kernels"}) ledger().kept[kind] = ledger().live[kind];
    ledger().kept["MTLComputePipelineState"] = live_metal_objects()["MTLComputePipelineState"];
  }
  EXPECT_GT(fail_each_in_turn(faults).reported, on_metal ? 10 : 100);
}

TEST_F(DriverFaults, EachCompilationAndLibraryProductMayFail) {
  namespace stand_in = test::stand_in;
  if (!on_cuda || !stand_in::present())
    GTEST_SKIP() << "only the stand-in's NVRTC and cuBLASLt can be told to fail";
  faults.arm = [](std::int64_t number) { stand_in::set("refuse=" + std::to_string(number)); };
  faults.disarm = [] { return stand_in::set("refuse=0") == 0; };
  faults.rounds = 4;
  EXPECT_GT(fail_each_in_turn(faults).reported, 3);
}

}  // namespace
}  // namespace headrace::test
