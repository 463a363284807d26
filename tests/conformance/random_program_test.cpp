// Random programs over several streams, against a model that runs them one step after another.

#include <algorithm>
#include <optional>
#include <random>

#include "conformance/conformance.hpp"

namespace headrace::test {
namespace {

/// Each step on a buffer is ordered after the one before, by a random one of the ways to do that.
/// Buffers are dropped and allocated with work pending, so the pool's reuse is under test too.
class RandomProgram {
 public:
  RandomProgram(const Context& context, unsigned seed) : random_(seed), slots_(6) {
    for (int index = 0; index < 4; ++index) {
      const Stream stream =
          context.create_stream({.priority = -index % 2, .non_blocking = index > 1});
      lanes_.push_back({stream, stream.allocate(8)});
    }
    lanes_.push_back({context.legacy_stream(), context.legacy_stream().allocate(8)});
    for (const Lane& lane : lanes_) lane.flag.store_value(std::uint64_t{0});
  }

  void step() {
    Lane& lane = lanes_[below(lanes_.size())];
    Slot& slot = slots_[below(slots_.size())];
    const auto number = static_cast<std::uint32_t>(random_());
    if (!slot.buffer || below(6) == 0) return replace(slot, lane, number);
    take_over(slot, lane);
    switch (below(6)) {
      case 0:
        copy_into(slot, lane);
        break;
      case 1:
        expectations_.push_back({lane.stream.download<std::uint32_t>(slot.buffer), slot.model});
        break;
      case 2:
        lane.stream.wait(host_gate_, host_gate_.value() + 1);
        break;
      case 3:
        below(4) == 0 ? host_gate_.signal(host_gate_.value() + 1) : lane.stream.enqueue([] {});
        break;
      default:
        multiply_add(lane.stream, slot.buffer, 3, number);
        for (std::uint32_t& word : slot.model) word = word * 3 + number;
    }
  }

  void finish() {
    for (const Slot& slot : slots_) {
      if (!slot.buffer) continue;
      expectations_.push_back(
          {slot.owner->stream.download<std::uint32_t>(slot.buffer), slot.model});
    }
    host_gate_.signal(host_gate_.value() + 1);
    for (const auto& [actual, expected] : expectations_) {
      ASSERT_TRUE(actual.wait_for(patience)) << lanes_[0].stream.context().describe_stalls();
      ASSERT_TRUE(actual.get() == expected);
    }
  }

 private:
  struct Lane {
    Stream stream;
    Buffer flag;
    Signal signal = {};
    std::uint64_t ticks = 0;
  };
  struct Slot {
    Buffer buffer;
    Words model;
    Lane* owner = nullptr;
  };

  std::size_t below(std::size_t bound) { return random_() % bound; }

  void replace(Slot& slot, Lane& lane, std::uint32_t number) {
    slot.buffer = {};
    slot.model.assign(1 + below(below(4) == 0 ? 12'000 : 200), number);
    slot.buffer = lane.stream.allocate(4 * slot.model.size());
    slot.owner = &lane;
    below(2) == 0 ? lane.stream.fill(slot.buffer, number)
                  : lane.stream.upload(slot.buffer, slot.model);

    const auto start_of = [](const Buffer& buffer) {
      return reinterpret_cast<std::uintptr_t>(buffer.native_handle()) + buffer.native_offset();
    };
    const DeviceKind kind = lane.stream.context().properties().kind;
    const bool has_addresses = kind == DeviceKind::cpu || kind == DeviceKind::cuda;
    const std::uintptr_t begin = start_of(slot.buffer);
    for (const Slot& other : slots_) {
      if (&other == &slot || !other.buffer) continue;
      if (!has_addresses && other.buffer.native_handle() != slot.buffer.native_handle()) continue;
      const std::uintptr_t other_begin = start_of(other.buffer);
      ASSERT_TRUE(begin + slot.buffer.size() <= other_begin ||
                  other_begin + other.buffer.size() <= begin)
          << "live blocks overlap";
    }
  }

  void take_over(Slot& slot, Lane& lane) {
    Lane& from = *std::exchange(slot.owner, &lane);
    if (&from == &lane) return;
    const std::size_t way = below(3);
    if (way == 0) return lane.stream.wait(from.stream.record());
    const std::uint64_t tick = ++from.ticks;
    const auto release = [&] {
      way == 1 ? from.stream.signal(from.signal, tick) : from.stream.write_value(from.flag, tick);
    };
    // Queued first, a wait in a blocking stream could stand in the way of its own writer.
    const bool wait_first = lane.stream.non_blocking() && below(2) == 0;
    if (!wait_first) release();
    way == 1 ? lane.stream.wait(from.signal, tick) : lane.stream.wait_value(from.flag, tick);
    if (wait_first) release();
  }

  void copy_into(Slot& slot, Lane& lane) {
    Slot& source = slots_[below(slots_.size())];
    if (&source == &slot || !source.buffer) return;
    take_over(source, lane);
    const std::size_t count = std::min(slot.model.size(), source.model.size());
    const std::size_t offset = below(slot.model.size() - count + 1);
    lane.stream.copy(slot.buffer.slice(4 * offset, 4 * count), source.buffer.slice(0, 4 * count));
    std::copy_n(source.model.begin(), count, slot.model.begin() + offset);
  }

  std::mt19937 random_;
  std::vector<Lane> lanes_;
  std::vector<Slot> slots_;
  Signal host_gate_;
  std::vector<std::pair<Future<Words>, Words>> expectations_;
};

TEST_P(Conformance, RandomProgramsGiveTheResultOfASequentialModel) {
  for (unsigned seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    // The later ones also show that the race checker raises no false alarm.
    const Context own = make_context({.check_races = seed >= 9});
    RandomProgram program(own, seed);
    for (int step = 0; step < 400; ++step) program.step();
    program.finish();
    EXPECT_TRUE(own.synchronize_for(patience));
    EXPECT_EQ(own.races(), std::vector<std::string>());
  }
}

}  // namespace
}  // namespace headrace::test
