#include "conformance/conformance.hpp"

#include <algorithm>

namespace headrace::test {
namespace {

std::vector<DeviceUnderTest> devices_under_test() {
  std::vector<DeviceUnderTest> all = {{"cpu_one_worker", "cpu", 1}, {"cpu_all_workers", "cpu", 0}};
  for (const DeviceProperties& device : devices()) {
    if (device.kind == DeviceKind::cpu) continue;
    std::string label = device.id;
    std::replace(label.begin(), label.end(), ':', '_');
    all.push_back({label, device.id});
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(On, Conformance, ::testing::ValuesIn(devices_under_test()),
                         [](const auto& test) { return test.param.label; });

TEST(ConformanceCoverage, IncludesTheDevicesOfEveryDriver) {
  const std::vector<DeviceProperties> found = devices();
  for (const DriverStatus& driver : drivers()) {
    if (!driver.available)
      GTEST_SKIP() << to_string(driver.kind) << " is left out: " << driver.detail;
    EXPECT_TRUE(std::any_of(found.begin(), found.end(), [&](const DeviceProperties& device) {
      return device.kind == driver.kind;
    }));
  }
}

}  // namespace

Context Conformance::make_context(ContextOptions options) {
  options.threads = GetParam().threads;
  return Context(GetParam().id, options);
}

Buffer Conformance::make_words(const Words& words) const {
  const Stream own = make_stream();
  Buffer buffer = own.allocate(words.size() * sizeof(std::uint32_t));
  own.upload(buffer, words);
  own.synchronize();
  return buffer;
}

Words Conformance::words_of(const Buffer& buffer) const {
  return make_stream().download<std::uint32_t>(buffer).get();
}

void Conformance::break_stream(const Stream& stream) {
  stream.enqueue([] { throw Error(ErrorCode::io_error, "broken"); });
}

Signal Conformance::hold(const Stream& stream) {
  const Signal release("release");
  stream.wait(release, 1);
  return release;
}

bool Conformance::is_held(const Stream& held) const {
  const Stream other = make_stream();
  other.enqueue([] {});
  other.download<std::byte>(other.allocate(4)).get();
  return !held.synchronize_for(std::chrono::milliseconds(2));
}

// Work that a failed test left behind may refer to that test's variables.
void Conformance::TearDown() {
  EXPECT_TRUE(context.shutdown(ShutdownMode::cancel).wait_for(patience))
      << context.describe_stalls();
}

const Kernel& multiply_add_kernel() {
  static const Kernel kernel(
      "multiply_add", {.cpu =
                           [](const KernelBlock& block) {
                             const auto words = block.buffer<std::uint32_t>(0);
                             const std::uint32_t begin = block.index.x * block.size.x;
                             const std::uint32_t end =
                                 std::min(begin + block.size.x, block.scalar<std::uint32_t>(3));
                             const auto factor = block.scalar<std::uint32_t>(1);
                             const auto addend = block.scalar<std::uint32_t>(2);
                             for (std::uint32_t i = begin; i < end; ++i)
                               words[i] = words[i] * factor + addend;
                           },
                       .cuda = R"(
        extern "C" __global__ void multiply_add(unsigned* words, unsigned factor, unsigned addend,
                                                unsigned count) {
          const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < count) words[i] = words[i] * factor + addend;
        })",
                       .opencl = R"(
        __kernel void multiply_add(__global uint* words, uint factor, uint addend, uint count) {
          const size_t i = get_global_id(0);
          if (i < count) words[i] = words[i] * factor + addend;
        })",
                       .metal = R"(
        #include <metal_stdlib>
        using namespace metal;
        kernel void multiply_add(device uint* words [[buffer(0)]], constant uint& factor [[buffer(1)]],
                                 constant uint& addend [[buffer(2)]], constant uint& count [[buffer(3)]],
                                 uint i [[thread_position_in_grid]]) {
          if (i < count) words[i] = words[i] * factor + addend;
        })"});
  return kernel;
}

void multiply_add(const Stream& stream, const Buffer& words, std::uint32_t factor,
                  std::uint32_t addend) {
  const auto count = static_cast<std::uint32_t>(words.size() / sizeof(std::uint32_t));
  stream.launch(multiply_add_kernel(), {.grid = {(count + 127) / 128}, .block = {128}},
                {in_out(words), factor, addend, count});
}

}  // namespace headrace::test
