// Which measurements of a device's peaks are believed, and which are kept.

#include <gmock/gmock.h>

#include "headrace/headrace.hpp"
#include "monitor/calibration.hpp"
#include "monitor/contention.hpp"
#include "monitor/peak_store.hpp"
#include "monitor/timeline.hpp"
#include "runtime/handles.hpp"
#include "support/gate.hpp"
#include "support/scratch_folder.hpp"

namespace headrace::test {
namespace {

using monitor::Peaks;
using monitor::PeakStore;

class KeptPeaks : public ::testing::Test {
 protected:
  PeakStore new_process() const { return PeakStore(driver::KernelCache(folder.path())); }

  /// The peaks that a process gets, if a measurement would now give these.
  Peaks ask(PeakStore& store, const Peaks& measurement, std::chrono::seconds time = {}) {
    const auto measure = [&] {
      ++measurements;
      return measurement;
    };
    return store.get("device", measure, PeakStore::Moment(time));
  }
  Peaks ask_anew(const Peaks& measurement) {
    PeakStore store = new_process();
    return ask(store, measurement);
  }

  const Peaks disturbed{40e9, 5.8e9, true}, low{40e9, 5.8e9}, right{100e9, 21e9};
  const test::ScratchFolder folder;
  int measurements = 0;
};

TEST_F(KeptPeaks, ADisturbedMeasurementIsMarkedAndMadeAgain) {
  EXPECT_TRUE(ask_anew(disturbed).contended);
  EXPECT_TRUE(ask_anew(disturbed).contended);
  const Peaks peaks = ask_anew(right);
  EXPECT_EQ(peaks.bytes, 21e9);
  EXPECT_FALSE(peaks.contended);
}

TEST_F(KeptPeaks, ContentionThatWasNotSeenIsMendedByTheNextProcess) {
  ask_anew(low);
  EXPECT_EQ(ask_anew(right).bytes, 21e9);
  ask_anew(right);
  EXPECT_EQ(measurements, 3);
  EXPECT_EQ(ask_anew(low).bytes, 21e9);
  EXPECT_EQ(measurements, 3) << "two have agreed";
}

TEST_F(KeptPeaks, EachKeepsItsBest) {
  ask_anew({100e9, 5e9, true});
  const Peaks peaks = ask_anew({50e9, 21e9, true});
  EXPECT_EQ(std::tuple(peaks.flops, peaks.bytes), std::tuple(100e9, 21e9));
}

TEST_F(KeptPeaks, ABusyProcessTriesOnceAMinuteUntilItIsUndisturbed) {
  PeakStore store = new_process();
  ask(store, disturbed);
  EXPECT_EQ(ask(store, right, std::chrono::seconds(59)).bytes, 5.8e9);
  EXPECT_EQ(ask(store, right, std::chrono::seconds(60)).bytes, 21e9);
  ask(store, right, std::chrono::hours(1));
  EXPECT_EQ(measurements, 2);
}

TEST_F(KeptPeaks, WorkThatBeatsSettledPeaksRaisesOneAndHasBothMeasuredAgain) {
  ask_anew(low);
  PeakStore store = new_process();
  ask(store, low);
  EXPECT_EQ(store.raise("device", {.bytes = 1e9}).bytes, 5.8e9);
  EXPECT_EQ(store.raise("device", {.bytes = 25e9}).bytes, 25e9);
  const Peaks peaks = ask_anew(right);
  EXPECT_EQ(std::tuple(peaks.flops, peaks.bytes), std::tuple(100e9, 25e9));
}

TEST_F(KeptPeaks, OneThatCouldNotBeMeasuredIsAbsentAndTriedAgain) {
  for (int process = 0; process < 3; ++process)
    EXPECT_EQ(ask_anew({.flops = 100e9}).bytes, std::nullopt);
  EXPECT_EQ(ask_anew(right).bytes, 21e9);
}

TEST(ReachedPeaks, ComeOnlyFromWorkThatProvesThem) {
  Timeline timeline(1, 10'000'000);
  const auto add = [&](Kind kind, const trace::Label& label, double flops,
                       std::uint64_t bytes) -> Span& {
    Span& span = timeline.add(1, 1'000'000, 2'000'000, "", kind);
    span.work = {trace::make_label(label), flops, bytes};
    return span;
  };
  const trace::Label product{.name = "product", .type = "MatMul", .exact = true};
  add(Kind::step, product, 90e6, 1000);
  const auto expect_peaks = [&](const char* after) {
    EXPECT_EQ(monitor::arithmetic_reached(timeline.recording, 0), 90e9) << after;
  };
  expect_peaks("a product");
  add(Kind::step, {"winograd", "Conv"}, 1e9, 1 << 30);
  add(Kind::kernel, {"the application's", "kernel"}, 1e9, 1 << 30);
  expect_peaks("work whose counts are not exact");
  add(Kind::step, product, 1e9, 1 << 30).failed = true;
  add(Kind::step, product, 1e9, 1 << 30).running = true;
  expect_peaks("work that did not finish");
}

TEST(ReachedPeaks, ReplaceLowerOnesInThisReportAndInThoseOfOtherMonitors) {
  Timeline timeline(1, 10'000'000);
  timeline.recording.devices[0].peaks = {40e9, 21e9};
  timeline.recording.devices[0].peaks_key = "a device of this test";
  Timeline other = timeline;
  // Its operand is a gigabyte of zeros, which were all read from one page.
  timeline.add(1, 1'000'000, 2'000'000, "", Kind::step).work = {
      trace::make_label({.name = "product", .type = "MatMul", .exact = true}), 100e6, 1 << 30};
  for (Timeline* each : {&timeline, &other}) {
    monitor::update_peaks(each->recording);
    const DeviceReport device = each->analyze().devices.at(0);
    EXPECT_EQ(std::tuple(device.peak_gigaflops, device.peak_gigabytes_per_second),
              std::tuple(100, 21));
  }
}

TEST(Contention, ShowsInTrialsOfWhichMostAreSlow) {
  EXPECT_FALSE(monitor::is_unsteady({10, 10.5, 11, 10.2, 30, 10.1}));
  EXPECT_TRUE(monitor::is_unsteady({10, 25, 18, 21, 30, 10.1}));
}

TEST(Contention, ShowsInWorkersThatLackedACoreThoughEveryTrialIsAlike) {
  std::vector<double> blocks(200, 1);
  EXPECT_FALSE(monitor::lacked_cores(blocks, 2, 105));
  EXPECT_TRUE(monitor::lacked_cores(blocks, 2, 200)) << "one worker never ran";
  std::fill_n(blocks.begin(), 4, 51);
  EXPECT_TRUE(monitor::lacked_cores(blocks, 2, 200)) << "both were interrupted";
  std::fill_n(blocks.begin(), 50, 3);
  EXPECT_FALSE(monitor::lacked_cores(blocks, 2, 150)) << "one core is slower than the other";
}

TEST(Contention, ShowsInTheCoreTimeOfOtherProcesses) {
  const platform::CoreTimes before{.all = 10, .busy = 1.5};
  platform::CoreTimes after{.all = 11, .busy = 2.2, .own = 0.6};
  EXPECT_FALSE(monitor::others_were_busy(before, after));
  after.own = 0.4;
  EXPECT_TRUE(monitor::others_were_busy(before, after));
  EXPECT_FALSE(monitor::others_were_busy(before, before));
}

TEST(Contention, IsReportedIfThisProcessHadWorkPending) {
  const Context context("cpu");
  const Gate gate;
  context.create_stream().enqueue(gate);
  EXPECT_TRUE(monitor::measure_peaks(*detail::Handles::state(context)).contended);
  gate.open();
}

TEST(Contention, IsMentionedInTheSummary) {
  Timeline timeline(1, 1000);
  timeline.recording.devices[0].peaks = {100e9, 5.8e9, true};
  EXPECT_THAT(timeline.analyze().summary(), ::testing::HasSubstr("may be too low"));
}

}  // namespace
}  // namespace headrace::test
