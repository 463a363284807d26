// What passes between the device under test and each device of the machine, itself included.

#include <functional>

#include "conformance/conformance.hpp"

namespace headrace::test {
namespace {

void with_each_device(const std::function<void(const Stream&)>& test) {
  for (const DeviceProperties& device : devices()) {
    SCOPED_TRACE("with " + device.id);
    test(Context(device.id).create_stream({.non_blocking = true}));
  }
}

TEST_P(Conformance, EventsSignalsAndCopiesCrossToEveryDevice) {
  with_each_device([&](const Stream& other) {
    const Buffer here = stream.allocate(400'000);
    const Buffer there = other.allocate(400'000);
    const Signal turn;
    const Signal release = hold(other);
    other.fill(there, std::uint32_t{2});
    stream.wait(other.record());
    stream.copy(here, there);
    multiply_add(stream, here, 3, 0);
    other.wait(stream.record());
    other.copy(there, here);
    multiply_add(other, there, 1, 1);
    other.copy(here, there);
    other.signal(turn, 1);
    stream.wait(turn, 1);
    multiply_add(stream, here, 2, 0);
    stream.copy(there, here);
    stream.signal(turn, 2);
    other.wait(turn, 2);
    const auto result = other.download<std::uint32_t>(there);
    EXPECT_TRUE(is_held(stream));
    release.signal(1);
    EXPECT_TRUE(result.get() == Words(100'000, 14));
  });
}

TEST_P(Conformance, ValuesAndPinnedMemoryCrossToEveryDevice) {
  with_each_device([&](const Stream& other) {
    const Buffer flag = make_words({0});
    const Buffer here = make_words({0, 0});
    const Buffer pinned = other.context().memory_pool().allocate_pinned(8);
    stream.wait_value(flag, 1);
    stream.copy(here, pinned);
    multiply_add(stream, here, 2, 1);
    stream.copy(pinned, here);
    stream.write_value(flag, 2);
    EXPECT_TRUE(is_held(stream));
    other.fill(pinned, 20);
    other.write_value(flag, 1);
    other.wait_value(flag, 2);
    EXPECT_EQ(other.download<std::uint32_t>(pinned).get(), (Words{41, 41}));
  });
}

TEST_P(Conformance, AnEventCarriesAFailureToEveryDevice) {
  break_stream(stream);
  with_each_device([&](const Stream& other) {
    other.wait(stream.record());
    EXPECT_FAILS(other.synchronize(), io_error, "broken");
  });
}

}  // namespace
}  // namespace headrace::test
