// The policy, on a made-up clock.

#include "execution/group/balancer.hpp"

#include <gmock/gmock.h>

#include <functional>

namespace headrace::detail {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// Devices that run what the balancer gives them, each taking the seconds that its function says.
class Simulation {
 public:
  using Speed = std::function<double(double size)>;

  explicit Simulation(std::vector<Speed> speeds)
      : balancer(speeds.size()), speeds_(std::move(speeds)), free_at_(speeds_.size()) {}

  void add(int count, double row_size = 1, std::int64_t rows = 1) {
    while (count-- > 0) balancer.add({.request = ++last_id_, .rows = rows, .row_size = row_size});
  }
  /// Runs all that there is, and gives the rows that each device did.
  std::vector<std::int64_t> drain() {
    std::vector<std::int64_t> rows(speeds_.size());
    for (start(); !ends_.empty(); start()) {
      const auto end = ends_.extract(ends_.begin());
      now = end.key();
      balancer.end(end.mapped(), now, true);
      rows[end.mapped().device] += end.mapped().portion.rows;
    }
    return rows;
  }
  std::vector<std::int64_t> one_at_a_time(int count, double row_size = 1, std::int64_t rows = 1) {
    std::vector<std::int64_t> totals(speeds_.size());
    while (count-- > 0) {
      add(1, row_size, rows);
      std::ranges::transform(totals, drain(), totals.begin(), std::plus());
    }
    return totals;
  }
  /// Two runs on each device.
  void measure() { one_at_a_time(2 * static_cast<int>(speeds_.size())); }
  /// The devices that get work now, which the caller is to end.
  std::vector<std::size_t> place(double seconds_later = 0) {
    now += duration(seconds_later);
    std::vector<std::size_t> devices;
    for (const Placement& each : balancer.place(now)) devices.push_back(each.device);
    return devices;
  }

  Balancer balancer;
  Balancer::Time now;

 private:
  static Balancer::Time::duration duration(double seconds) {
    return std::chrono::round<Balancer::Time::duration>(std::chrono::duration<double>(seconds));
  }
  void start() {
    for (const Placement& each : balancer.place(now)) {
      Balancer::Time& end = free_at_[each.device];
      end = std::max(end, now) + duration(speeds_[each.device](each.portion.size()));
      ends_.emplace(end, each);
    }
  }

  std::vector<Speed> speeds_;
  std::vector<Balancer::Time> free_at_;
  std::multimap<Balancer::Time, Placement> ends_;
  std::uint64_t last_id_ = 0;
};

Simulation::Speed per_unit(double seconds) {
  return [seconds](double size) { return seconds * size; };
}

TEST(Balancer, GivesAnUnmeasuredDeviceOneRequestAtATime) {
  Simulation group({per_unit(1), per_unit(1), per_unit(1)});
  group.add(10);
  EXPECT_THAT(group.place(), ElementsAre(0, 1, 2));
  EXPECT_THAT(group.place(100), IsEmpty());
}

TEST(Balancer, SendsALoneRequestToTheFastestDevice) {
  Simulation group({per_unit(3), per_unit(1), per_unit(2)});
  group.measure();
  EXPECT_THAT(group.one_at_a_time(20), ElementsAre(0, 20, 0));
}

TEST(Balancer, WaitsForAFastDeviceUntilItsQueueMakesASlowOneFinishFirst) {
  Simulation group({per_unit(1), per_unit(4.5)});
  group.measure();
  group.add(4);
  EXPECT_THAT(group.place(), ElementsAre(0, 0));
  EXPECT_TRUE(group.balancer.is_holding_back());
  group.add(1);
  EXPECT_THAT(group.place(), ElementsAre(1));
}

TEST(Balancer, CountsQueuedWorkByItsSize) {
  Simulation group({per_unit(1), per_unit(2)});
  group.measure();
  group.add(1, 100);
  group.add(2, 1);
  EXPECT_THAT(group.place(), ElementsAre(0, 1, 1));
}

TEST(Balancer, SharesALongQueueByThroughput) {
  Simulation group({per_unit(1), per_unit(3)});
  group.measure();
  group.add(400);
  EXPECT_THAT(group.drain(), ElementsAre(300, 100));
}

TEST(Balancer, LearnsThatOneDeviceSuitsSmallRequestsAndAnotherLargeOnes) {
  Simulation group({per_unit(1), [](double size) { return 10 + size / 100; }});
  for (const double size : {1, 1000}) group.one_at_a_time(400, size);
  EXPECT_GE(group.one_at_a_time(10, 1)[0], 9);
  EXPECT_GE(group.one_at_a_time(10, 1000)[1], 9);
}

TEST(Balancer, ForgivesTheTimeThatARunSpendsBuildingKernels) {
  int runs = 0;
  const auto slow_twice = [&](double) {
    ++runs;
    return runs == 1 || runs == 5 ? 5000 : 1;
  };
  Simulation group({per_unit(2), slow_twice});
  group.measure();
  EXPECT_THAT(group.one_at_a_time(3), ElementsAre(0, 3));
  // That long run has made a probe of the other device affordable.
  EXPECT_THAT(group.one_at_a_time(10), ElementsAre(1, 9));
}

TEST(Balancer, ProbesASlowDeviceRarelyAndNoticesThatItHasRecovered) {
  double seconds = 10;
  Simulation group({per_unit(1), [&](double) { return seconds; }});
  group.measure();
  EXPECT_THAT(group.one_at_a_time(1005), ElementsAre(1000, 5));
  seconds = 0.25;
  group.one_at_a_time(201);
  EXPECT_THAT(group.one_at_a_time(50), ElementsAre(0, 50));
}

TEST(Balancer, LeavesADeviceThatHasSlowed) {
  double seconds = 1;
  Simulation group({[&](double) { return seconds; }, per_unit(5)});
  group.measure();
  seconds = 20;
  group.one_at_a_time(5);
  EXPECT_THAT(group.one_at_a_time(10), ElementsAre(0, 10));
}

TEST(Balancer, StopsWaitingForADeviceThatIsStuck) {
  Simulation group({per_unit(1), per_unit(10)});
  group.measure();
  group.add(3);
  EXPECT_THAT(group.place(), ElementsAre(0, 0));
  EXPECT_THAT(group.place(5), IsEmpty());
  EXPECT_THAT(group.place(5), ElementsAre(1));
}

TEST(Balancer, RestsADeviceThatKeepsFailingUnlessAllDo) {
  Simulation group({per_unit(1), per_unit(2)});
  group.measure();
  const auto fail_on = [&](std::size_t device) {
    for (int run = 0; run < Balancer::failures_before_rest; ++run) group.balancer.blame(device);
  };
  fail_on(0);
  EXPECT_THAT(group.one_at_a_time(Balancer::runs_per_rest),
              ElementsAre(0, Balancer::runs_per_rest));
  EXPECT_THAT(group.one_at_a_time(5), ElementsAre(5, 0));
  group.balancer.blame(0);
  EXPECT_THAT(group.one_at_a_time(1), ElementsAre(1, 0));
  fail_on(0);
  fail_on(1);
  EXPECT_THAT(group.one_at_a_time(1), ElementsAre(1, 0));
}

TEST(Balancer, SplitsABatchEvenlyAtFirstAndThenByThroughput) {
  Simulation group({per_unit(1), per_unit(3)});
  EXPECT_THAT(group.one_at_a_time(2, 1, 64), ElementsAre(64, 64));
  EXPECT_THAT(group.one_at_a_time(1, 1, 64), ElementsAre(48, 16));
}

TEST(Balancer, SplitsSoThatPartsEndTogetherDespiteAFixedCost) {
  Simulation group({per_unit(1), [](double size) { return 160 + size; }});
  group.one_at_a_time(40, 1, 320);
  EXPECT_NEAR(group.one_at_a_time(1, 1, 320)[0], 240, 10);
}

TEST(Balancer, CutsEveryBatchIntoAdjoiningPartsThatCoverIt) {
  for (std::int64_t rows = 2; rows < 200; ++rows) {
    Simulation group({per_unit(1), per_unit(7), per_unit(2)});
    group.measure();
    group.add(1, 1, rows);
    std::int64_t next = 0;
    for (const Placement& each : group.balancer.place(group.now)) {
      EXPECT_EQ(each.portion.first_row, next);
      EXPECT_GT(each.portion.rows, 0);
      next += each.portion.rows;
    }
    EXPECT_EQ(next, rows);
  }
}

TEST(Balancer, PutsWorkThatIsHandedBackAheadOfLaterRequests) {
  Balancer balancer(2);
  for (const std::uint64_t id : {1, 2, 3, 4}) balancer.add({.request = id});
  const std::vector<Placement> first = balancer.place({});
  balancer.drop(1);
  balancer.end(first.at(1), {}, false);
  balancer.add_again(first.at(1).portion);
  balancer.withdraw(3);

  Placement last = first.at(0);
  for (const std::uint64_t id : {2, 4}) {
    balancer.end(last, {}, true);
    last = balancer.place({}).at(0);
    EXPECT_EQ(last.device, 0);
    EXPECT_EQ(last.portion.request, id);
  }
}

}  // namespace
}  // namespace headrace::detail
