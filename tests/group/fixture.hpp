#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "headrace/device_group.hpp"
#include "headrace/ops.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {

using Statistics = DeviceGroupStatistics::Device;

/// y = 2x + 1, on rows of three.
inline Graph model() {
  Graph graph;
  graph.output("y", graph.placeholder("x", DType::f32, {"batch", 3}) * 2.0F + 1.0F);
  return graph;
}

/// Every element of every numbered request is different.
inline std::vector<float> elements(int number, int rows) {
  std::vector<float> values(3 * static_cast<std::size_t>(rows));
  std::iota(values.begin(), values.end(), 1000.0F * static_cast<float>(number));
  return values;
}

inline Feeds request(int number, int rows = 1) {
  return {{"x", Tensor::from(elements(number, rows), {rows, 3})}};
}

/// Reads the results in place, so they must be on the host.
inline void expect_answer(const Future<Results>& future, int number, int rows = 1) {
  // The request may have to build kernels, which takes PoCL long under a sanitizer.
  ASSERT_TRUE(future.wait_for(5 * patience)) << "request " << number;
  ASSERT_TRUE(future.status().ok()) << future.status().message();
  std::vector<float> expected = elements(number, rows);
  for (float& value : expected) value = 2 * value + 1;
  const Tensor& y = future.get().at("y");
  EXPECT_EQ(y.shape(), Shape({rows, 3}));
  EXPECT_TRUE(std::ranges::equal(y.span<float>(), expected)) << "request " << number;
}

/// Requests numbered from 0.
inline std::vector<Future<Results>> submit(const DeviceGroup& group, int count) {
  std::vector<Future<Results>> futures;
  futures.reserve(count);
  for (int number = 0; number < count; ++number)
    futures.push_back(group.run_async(request(number)));
  return futures;
}

inline void expect_answers(const std::vector<Future<Results>>& futures) {
  for (int number = 0; number < std::ssize(futures); ++number)
    expect_answer(futures[number], number);
}

template <class Count>
Count total(const DeviceGroup& group, Count Statistics::* count) {
  Count sum = 0;
  for (const Statistics& device : group.statistics().devices) sum += device.*count;
  return sum;
}

inline Stream stream_of(const DeviceGroup& group, std::size_t device) {
  const std::vector<Stream> streams = group.contexts().at(device).streams();
  return streams.at(std::ranges::find(streams, "group/" + std::to_string(device), &Stream::name) -
                    streams.begin());
}

/// Holds up what the group gives that device, until the gate is opened.
inline Gate hold(const DeviceGroup& group, std::size_t device) {
  const Gate gate;
  stream_of(group, device).enqueue(gate);
  gate.await_arrivals();
  return gate;
}

/// Two contexts on the common workers, which any machine has.
inline std::vector<Context> two_cpus() { return {Context("cpu"), Context("cpu")}; }

/// Whole requests and a split batch are each answered once and rightly, and every device helps.
inline void expect_shared_work(const DeviceGroup& group) {
  expect_answers(submit(group, 60));
  EXPECT_EQ(total(group, &Statistics::completed), 60);
  for (const Statistics& device : group.statistics().devices) EXPECT_GT(device.completed, 0);
  expect_answer(group.run_split_async(request(7, 101)), 7, 101);
  EXPECT_EQ(total(group, &Statistics::rows), 60 + 101);
  EXPECT_EQ(total(group, &Statistics::failed) + total(group, &Statistics::rerouted), 0);
  EXPECT_EQ(group.statistics().pending, 0);
}

}  // namespace headrace::test
