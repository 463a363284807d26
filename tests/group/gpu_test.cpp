#include "group/fixture.hpp"
#include "headrace/monitor.hpp"
#include "stand_in/stand_in.hpp"
#include "support/new_process.hpp"

namespace headrace::test {
namespace {

bool has_device(std::string_view id) {
  return std::ranges::count(devices(), id, &DeviceProperties::id) != 0;
}

/// The request's feed, in that context's memory.
Feeds request_on(const Context& context, int number, int rows) {
  const Stream stream = context.create_stream();
  const Tensor x = Tensor::empty(stream, DType::f32, {rows, 3});
  stream.upload(x.buffer(), elements(number, rows));
  stream.synchronize();
  return {{"x", x}};
}

TEST(OpenclGroup, AnswersEveryRequestOnce) {
  if (!has_device("opencl:1")) GTEST_SKIP() << "it needs two OpenCL devices";
  const DeviceGroup group(model(), {Context("opencl:0"), Context("opencl:1")});
  expect_shared_work(group);
  expect_answer(group.run_split_async(request_on(group.contexts()[1], 5, 9)), 5, 9);
}

TEST(MixedGroup, SpansTheCpuAndBothDrivers) {
  if (!has_device("opencl:0") || !has_device("cuda:0")) GTEST_SKIP() << "it needs OpenCL and CUDA";
  const DeviceGroup group(model(), {Context("cuda:0"), Context("cpu"), Context("opencl:0")});
  expect_answer(group.run_split_async(request_on(group.contexts()[0], 5, 9)), 5, 9);
  for (const Statistics& device : group.statistics().devices) EXPECT_EQ(device.rows, 3);
  expect_shared_work(DeviceGroup(model(), group.contexts()));
}

// A lost device stays lost, so each of these has a process of its own.
class CudaGroup : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!stand_in::present()) GTEST_SKIP() << "only the stand-in can be made to fault";
  }

  static DeviceGroup two_gpus() { return {model(), {Context("cuda:0"), Context("cuda:1")}}; }

  static std::size_t lost_device(const DeviceGroup& group) {
    const std::vector<Statistics> devices = group.statistics().devices;
    EXPECT_NE(devices[0].lost, devices[1].lost);
    return devices[0].lost ? 0 : 1;
  }
};

TEST_F(CudaGroup, AnswersEveryRequestOnceThoughADeviceFailsMidway) {
  const auto check = [] {
    const DeviceGroup group = two_gpus();
    const stand_in::Switch fault("fault=40");
    const auto futures = submit(group, 100);
    // None is read until all have ended, so some are from a device that has been lost since.
    for (const Future<Results>& future : futures) ASSERT_TRUE(future.wait_for(patience));
    expect_answers(futures);
    EXPECT_EQ(total(group, &Statistics::completed), 100);
    EXPECT_EQ(total(group, &Statistics::failed), 0);
    EXPECT_GT(group.statistics().devices[lost_device(group)].rerouted, 0);
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(CudaGroup, LeavesAMonitorWithFailedRunsOnTheLostDeviceAndNoneRunning) {
  const auto check = [] {
    const DeviceGroup group = two_gpus();
    const Monitor monitor({.calibrate = false});
    for (const Context& context : group.contexts()) monitor.add_device(context);
    const stand_in::Switch fault("fault=10");
    expect_answers(submit(group, 30));
    const auto on_lost = [&] { return monitor.analyze().devices.at(lost_device(group)); };
    EXPECT_TRUE(eventually([&] { return on_lost().running == 0; }));
    EXPECT_GT(on_lost().failed, 0);
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(CudaGroup, RunsALostPartOfABatchAgainButCannotSaveAFeedOnTheLostDevice) {
  const auto check = [] {
    const DeviceGroup group = two_gpus();
    const std::vector feeds{request_on(group.contexts()[0], 0, 2),
                            request_on(group.contexts()[1], 1, 2)};
    const stand_in::Switch fault("fault=2");
    expect_answer(group.run_split_async(request(3, 20)), 3, 20);
    const std::size_t lost = lost_device(group);
    EXPECT_EQ(group.statistics().devices[1 - lost].rows, 20);

    EXPECT_FAILS(group.run(feeds[lost]), device_lost, "input \"x\" lies on",
                 group.contexts()[lost].device());
    expect_answer(group.run_async(feeds[1 - lost]), static_cast<int>(1 - lost), 2);
  };
  EXPECT_IN_NEW_PROCESS(check);
}

TEST_F(CudaGroup, SaysSoWhenItsLastDeviceIsLost) {
  const auto check = [] {
    const DeviceGroup group(model(), {Context("cuda:1")});
    const stand_in::Switch fault("fault=1");
    EXPECT_FAILS(group.run(request(0)), device_lost, "no device left", "cuda:1");
    EXPECT_FAILS(group.run_async(request(0)), device_lost, "no device left");
  };
  EXPECT_IN_NEW_PROCESS(check);
}

}  // namespace
}  // namespace headrace::test
