// Stall reports, the watchdog and the race checker.

#include "conformance/conformance.hpp"
#include "headrace/log.hpp"
#include "support/scoped_variable.hpp"

namespace headrace::test {
namespace {

TEST_P(Conformance, AStallReportNamesTheWaitAndWhoCouldEndIt) {
  EXPECT_EQ(context.describe_stalls(), "");
  const Signal ready("ready");
  const Stream producer = make_stream("producer");
  stream.wait(ready, 2);
  stream.enqueue([] {});
  const Signal release = hold(producer);
  producer.signal(ready, 1);
  producer.signal(ready, 2);
  const std::string report = context.describe_stalls();
  EXPECT_TRUE(mentions(report, {R"(stream "main" is blocked at operation 1)", "1 more",
                                R"(signal "ready" to reach 2; it is at 0)",
                                R"(could come from operation 3 of stream "producer")",
                                R"(signal "release")", "must come from the host"}));
  EXPECT_FALSE(mentions(report, {"deadlock"}));
  release.signal(1);
  context.synchronize();
  EXPECT_EQ(context.describe_stalls(), "");
}

TEST_P(Conformance, AStallReportNamesALegacyWriterBehindItsOwnWaiter) {
  const Buffer flag = make_words({0});
  const Stream waiter = context.create_stream({.name = "waiter"});
  waiter.wait_value(flag, 1);
  context.legacy_stream().write_value(flag, 1);
  EXPECT_TRUE(mentions(context.describe_stalls(),
                       {"wait_value(greater_equal, 1)", "write_value(1)", "blocking streams",
                        R"(deadlock: a cycle of waits: "waiter" -> "legacy" -> "waiter")"}));
}

TEST_P(Conformance, AStallReportSpellsOutTheControlsInNames) {
  const std::string name = "a\x1b[2J\nb";
  const Stream odd = make_stream(name);
  const Signal signal(name);
  odd.wait(signal, 1);
  odd.signal(signal, 1);
  stream.wait(odd.record());
  const std::string report = context.describe_stalls();
  EXPECT_TRUE(mentions(report, {R"(stream "a\x1b[2J\x0ab" is blocked)", "deadlock"}));
  EXPECT_FALSE(mentions(report, {"\x1b"})) << report;
  signal.signal(1);
}

TEST_P(Conformance, AStallReportFollowsACycleThroughAnotherContext) {
  const Stream remote = Context("cpu").create_stream({.name = "remote"});
  const Signal signal;
  stream.wait(signal, 1);
  remote.wait(stream.record());
  remote.signal(signal, 1);
  EXPECT_TRUE(mentions(context.describe_stalls(), {R"("main" -> "remote" -> "main")"}));
}

TEST_P(Conformance, TheWatchdogLogsAStuckStream) {
  const Promise<std::string> logged;
  set_logger([logged](LogLevel, std::string_view text) { logged.set_value(std::string(text)); },
             LogLevel::warning);
  const Gate gate;
  const Stream stuck =
      make_context({.watchdog = std::chrono::milliseconds(20)}).create_stream({.name = "stuck"});
  stuck.enqueue(gate, {.name = "read camera"});
  EXPECT_TRUE(mentions(logged.future().get(), {"stuck", "no progress for 20 ms"}));
  set_logger({});
  gate.await_arrivals();
  EXPECT_TRUE(mentions(stuck.context().describe_stalls(), {"read camera", "has not returned"}));
  gate.open();
  stuck.synchronize();
}

struct RaceScene {
  explicit RaceScene(Context checked) : context(std::move(checked)) {}

  std::vector<std::string> races() const {
    context.synchronize();
    return context.races();
  }

  Context context;
  Stream writer = context.create_stream({.name = "writer"});
  Stream reader = context.create_stream({.name = "reader"});
  Buffer data = writer.allocate(64);
  Buffer result = reader.allocate(64);
};

TEST_P(Conformance, TheRaceCheckerFindsARaceThatLuckyTimingHid) {
  const RaceScene scene(make_context({.check_races = true}));
  scene.writer.fill(scene.data.slice(0, 32), 1);
  // A gate tells the host that the fill is done, in a way that orders nothing for the program.
  const Gate filled;
  scene.writer.enqueue([filled] { filled.open(); });
  filled.pass();
  scene.reader.copy(scene.result, scene.data.slice(16, 48));
  const std::vector<std::string> races = scene.races();
  ASSERT_EQ(races.size(), 1);
  EXPECT_TRUE(mentions(
      races[0],
      {"bytes 16 to 32", R"(fill of 32 bytes (operation 1 of stream "writer") writes)",
       R"(copy of 48 bytes (operation 1 of stream "reader") reads)", R"(have "reader" wait)"}));
}

TEST_P(Conformance, TheRaceCheckerAcceptsEveryKindOfOrder) {
  const std::vector<std::function<void(const RaceScene&)>> orders = {
      [](const RaceScene& scene) { scene.reader.wait(scene.writer.record()); },
      [](const RaceScene& scene) { scene.writer.synchronize(); },
      [](const RaceScene& scene) { scene.writer.record().synchronize(); },
      [](const RaceScene& scene) { scene.writer.download<int>(scene.data).get(); },
      [](const RaceScene& scene) { scene.context.legacy_stream().enqueue([] {}); },
      [](const RaceScene& scene) {
        const Signal signal;
        scene.reader.wait(signal, 1);
        scene.writer.signal(signal, 1);
      },
      [](const RaceScene& scene) {
        const Signal signal;
        scene.reader.wait(signal, 1);
        scene.writer.enqueue([signal] { signal.signal(1); });
      },
      [](const RaceScene& scene) {
        const Buffer flag = scene.writer.allocate(4);
        flag.store_value(0);
        scene.reader.wait_value(flag, 1);
        scene.writer.write_value(flag, 1);
      },
      [](const RaceScene& scene) {
        const Stream relay = Context("cpu").create_stream();
        relay.wait(scene.writer.record());
        scene.reader.wait(relay.record());
      }};
  for (std::size_t index = 0; index < orders.size(); ++index) {
    const RaceScene scene(make_context({.check_races = true}));
    scene.writer.fill(scene.data, 1);
    orders[index](scene);
    scene.reader.copy(scene.result, scene.data);
    EXPECT_EQ(scene.races(), std::vector<std::string>()) << "order " << index;
  }
}

TEST_P(Conformance, TheRaceCheckerAllowsSharedReadsAndDisjointWritesButNotAnEarlyEvent) {
  const RaceScene scene(make_context({.check_races = true}));
  scene.writer.fill(scene.data.slice(0, 32), 1);
  scene.reader.fill(scene.data.slice(32, 32), 2);
  scene.context.synchronize();
  scene.writer.download<int>(scene.data);
  scene.reader.copy(scene.result, scene.data);
  EXPECT_EQ(scene.races(), std::vector<std::string>());

  scene.writer.wait(scene.reader.record());
  scene.reader.enqueue([] {}, {.name = "inspect", .reads = {scene.data}});
  scene.writer.fill(scene.data, 3);
  const std::vector<std::string> races = scene.races();
  ASSERT_EQ(races.size(), 1);
  EXPECT_TRUE(mentions(races[0], {"inspect", "fill"}));
}

TEST_P(Conformance, TheRaceCheckerOrdersAWaitAfterTheFirstWriteThatMeetsIt) {
  for (const int awaited : {1, 2}) {
    const RaceScene scene(make_context({.check_races = true}));
    const Buffer flag = scene.writer.allocate(4);
    const Gate written;
    flag.store_value(0);
    scene.writer.write_value(flag, 1);
    scene.writer.fill(scene.data, 1);
    scene.writer.write_value(flag, 2);
    scene.writer.enqueue([written] { written.open(); });
    written.pass();
    scene.reader.wait_value(flag, awaited);
    scene.reader.copy(scene.result, scene.data);
    EXPECT_EQ(scene.races().size(), awaited == 1 ? 1 : 0) << "waiting for " << awaited;
  }
}

TEST_P(Conformance, TheRaceCheckerFollowsAFlagThatIsResetAndUsedAgain) {
  const RaceScene scene(make_context({.check_races = true}));
  const Buffer flag = scene.writer.allocate(4);
  flag.store_value(0);
  for (int round = 0; round < 6; ++round) {
    scene.reader.wait_value(flag, 1, WaitCondition::equal);
    scene.reader.copy(scene.result, scene.data);
    scene.writer.fill(scene.data, round);
    scene.writer.write_value(flag, 1);
    if (round % 3 == 0) scene.reader.write_value(flag, 0);
    if (round % 3 == 1) scene.reader.fill(flag, 0);
    scene.reader.synchronize();
    if (round % 3 == 2) flag.store_value(0);
  }
  EXPECT_EQ(scene.races(), std::vector<std::string>());
}

TEST_P(Conformance, TheRaceCheckerKeepsWhatOneThreadHasSeenFromAnother) {
  enum class Handover { none, promise, signal, join };
  for (const Handover way : {Handover::none, Handover::promise, Handover::signal, Handover::join}) {
    const RaceScene scene(make_context({.check_races = true}));
    scene.reader.fill(scene.result, 0);
    const Promise<void> promise;
    const Signal signal;
    const Gate gate;
    std::thread producer([&] {
      scene.writer.fill(scene.data, 1);
      scene.writer.synchronize();
      promise.set_value();
      signal.signal(1);
      gate.pass();
    });
    gate.await_arrivals();
    if (way == Handover::promise) promise.future().get();
    if (way == Handover::signal) signal.wait(1);
    if (way == Handover::join) {
      gate.open();
      producer.join();
    }
    scene.reader.copy(scene.result, scene.data);
    gate.open();
    if (producer.joinable()) producer.join();
    EXPECT_EQ(scene.races().size(), way == Handover::none ? 1 : 0) << static_cast<int>(way);
  }
}

TEST_P(Conformance, TheRaceCheckerLetsANewThreadStartFromWhatWasSeenBefore) {
  const RaceScene scene(make_context({.check_races = true}));
  scene.writer.fill(scene.data, 1);
  scene.writer.synchronize();
  std::thread([&] { scene.reader.copy(scene.result, scene.data); }).join();
  EXPECT_EQ(scene.races(), std::vector<std::string>());
}

TEST_P(Conformance, TheEnvironmentSwitchesTheRaceCheckerOn) {
  const auto races_with = [](const char* setting) {
    const ScopedVariable check("HEADRACE_CHECK", setting);
    const RaceScene scene(make_context());
    scene.writer.fill(scene.data, 1);
    scene.writer.enqueue([] {}, {.reads = {scene.result}});
    scene.reader.enqueue([] {}, {.writes = {scene.result}});
    return scene.races().size();
  };
  EXPECT_EQ(races_with("races"), 1);
  EXPECT_EQ(races_with(""), 0);
  EXPECT_FAILS(races_with("rices"), invalid_argument, "HEADRACE_CHECK", "rices");
}

}  // namespace
}  // namespace headrace::test
