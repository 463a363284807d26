// The stand-in does catch what it claims to.

#include "metal/application.hpp"

namespace headrace::test {
namespace {

class MetalStandIn : public MetalOnStandIn {
 protected:
  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    MetalOnStandIn::SetUp();
  }

  void build(const std::string& body, const std::string& before = {}) const {
    const std::string code = "\nkernel void test(device float* x [[buffer(0)]]) {" + body + "}";
    Kernel("test", {.metal = msl(before + code)}).build(*context).get();
  }
};
using MetalStandInDeathTest = MetalStandIn;

TEST_F(MetalStandInDeathTest, KeepsRetainCountsAndPools) {
  EXPECT_DEATH((pool.reset(), api.name(api.device)), "no autorelease pool");
  metal::Id fence = api.new_fence(api.device);
  api.release(fence);
  EXPECT_DEATH(api.release(fence), "after its last release");
  metal::Id name = api.name(api.device);
  pool.reset();
  EXPECT_DEATH(api.utf8(name), "after its last release");
}

TEST_F(MetalStandInDeathTest, KeepsTheRulesOfEncoders) {
  const Application application;
  const metal::Owned queue = application.make_queue(), event = application.make_event();
  const metal::Owned buffer = application.make_buffer(8);
  metal::Id commands = api.command_buffer(queue.get());
  metal::Id encoder = application.begin_append(commands, make_word(), 1);
  EXPECT_DEATH(api.compute_encoder(commands), "encoder is open");
  EXPECT_DEATH(api.encode_signal(commands, event.get(), 1), "encoder is open");
  EXPECT_DEATH(api.commit(commands), "encoder is open");
  EXPECT_DEATH(pool.reset(), "without endEncoding");
  EXPECT_DEATH(api.set_buffer(encoder, buffer.get(), 0, 31), "slot 31");
  EXPECT_DEATH(api.set_bytes(encoder, std::string(4097, ' ').data(), 4097, 0), "4097 bytes");
  EXPECT_DEATH(api.dispatch(encoder, {1, 1, 1}, {1025, 1, 1}), "1025 threads");
  api.set_buffer(encoder, buffer.get(), 2, 0);
  EXPECT_DEATH(api.dispatch(encoder, {1, 1, 1}, {1, 1, 1}), "misaligned");
  api.end_encoding(encoder);
  EXPECT_DEATH(api.wait_until_completed(commands), "before commit");
}

TEST_F(MetalStandIn, RunsPassesThatNothingOrdersBackwards) {
  const Application application;
  const metal::Owned queue = application.make_queue();
  const Buffer first = make_word(), second = make_word();
  metal::Id commands = api.command_buffer(queue.get());
  api.end_encoding(application.begin_append(commands, first, 1));
  api.end_encoding(application.begin_append(commands, second, 1));
  // Only the pass that starts first is spared.
  const auto fault = turn("fault=2");
  api.commit(commands);
  api.wait_until_completed(commands);
  EXPECT_EQ(first.load_value<std::uint32_t>(), 0);
  EXPECT_EQ(second.load_value<std::uint32_t>(), 1);
}

TEST_F(MetalStandIn, EndsALongWaitAndThenSignalsNothing) {
  const Application application;
  const metal::Owned queue = application.make_queue();
  const metal::Owned never = application.make_event(), after = application.make_event();
  const auto impatient = turn("watchdog=1");
  metal::Id commands = api.command_buffer(queue.get());
  api.encode_wait(commands, never.get(), 1);
  api.encode_signal(commands, after.get(), 1);
  api.commit(commands);
  api.wait_until_completed(commands);
  EXPECT_EQ(api.status(commands), metal::MTLCommandBufferStatus::Error);
  EXPECT_TRUE(mentions(api.describe(api.error(commands)), {"Timeout"}));
  EXPECT_EQ(api.signaled_value(after.get()), 0);
}

TEST_F(MetalStandIn, RefusesWhatMslLacks) {
  EXPECT_FAILS(build("double y = 1;"), build_failed, "'double'");
  EXPECT_FAILS(build("long long y = 1;"), build_failed, "'long long'");
  EXPECT_FAILS(build("*x = erf(*x);"), build_failed, "erf");
  EXPECT_FAILS(build("*x = fmax(1, 2);"), build_failed, "ambiguous");
  EXPECT_FAILS(build("", "void helper() { threadgroup float y[4]; }"), build_failed, "in a kernel");
  EXPECT_FAILS(build("threadgroup float y[9000]; y[int(*x)] = 1; *x = y[int(x[1])];"), build_failed,
               "Threadgroup memory size");
}

TEST_F(MetalStandIn, HasClangCheckAddressSpaces) {
  if (count("checked") == 0) GTEST_SKIP() << "the build found no Clang";
  const std::string pair = "typedef struct { float lane[2]; } Pair;";
  build("Pair y = *(device Pair*)x; thread float* z = y.lane; *z = 1; *(device Pair*)x = y;", pair);
  EXPECT_FAILS(build("float* y = x;"), build_failed, "address_space");
  EXPECT_FAILS(build("threadgroup float y[4]; device float* z = y;"), build_failed,
               "address_space");
  EXPECT_FAILS(build("*x = *(threadgroup float*)x;"), build_failed, "changes the address space");
  EXPECT_FAILS(build("Pair y = *(Pair*)x;", pair), build_failed, "address space");
  EXPECT_FAILS(build("", "void helper(float* y) {}"), build_failed, "explicit address space");
}

}  // namespace
}  // namespace headrace::test
