// The CPU's workers, and the jobs that the layers above put into streams.

#include <atomic>
#include <cstring>
#include <random>

#include "base/log.hpp"
#include "base/worker_pool.hpp"
#include "headrace/log.hpp"
#include "platform/cores.hpp"
#include "platform/features.hpp"
#include "platform/memory.hpp"
#include "platform/pages.hpp"
#include "runtime/job.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {
namespace {

/// Phases of changing sizes. Each checks that every tile of the one before ran exactly once.
struct CountingJob : StreamJob, TileJob {
  explicit CountingJob(std::size_t phases) : phases(phases) {}

  Start start(driver::Queue* /*queue*/) override { return Start::on_workers; }
  TileJob* tiles() override { return this; }
  void run_on_host(driver::Queue* /*queue*/, const Compute& compute) override { compute(*this); }
  std::size_t next_phase() override {
    for (const int count : counts) EXPECT_EQ(count, 1);
    counts.assign(phase == phases ? 0 : 1 + phase * phase % 13, 0);
    ++phase;
    return counts.size();
  }
  void run_tile(std::size_t tile) override {
    if (phase == failing_phase) throw Error(ErrorCode::io_error, "tile");
    ++counts.at(tile);
  }
  void finish(const Status& status) noexcept override { EXPECT_TRUE(finished.set_value(status)); }

  std::size_t phases;
  std::size_t phase = 0;
  std::size_t failing_phase = 0;
  std::vector<int> counts;
  Promise<Status> finished;
};

TEST(Workers, RunEveryTileOnceWhileJobsCompete) {
  WorkerPool pool(5);
  const auto shared = std::make_shared<WorkerShare>(3);
  std::vector<std::shared_ptr<CountingJob>> jobs;
  for (int index = 0; index < 12; ++index) {
    const auto job = jobs.emplace_back(std::make_shared<CountingJob>(2000));
    pool.submit(*job, -index % 3, index % 2 == 0 ? shared : std::make_shared<WorkerShare>(5),
                [job](const Status& status) { job->finish(status); });
  }
  for (const auto& job : jobs) {
    EXPECT_TRUE(job->finished.future().get().ok());
    EXPECT_EQ(job->phase, 2001);
  }
}

TEST(Workers, UrgentWorkOvertakesAtTheNextTile) {
  const Context context("cpu", {.threads = 1});
  const Gate gate;
  const Journal journal;
  const Kernel bulk("bulk", {.cpu = [&](const KernelBlock& block) {
                      if (block.index.x == 0) gate.pass();
                      journal.note(0);
                    }});
  context.create_stream().launch(bulk, {.grid = {3}});
  gate.await_arrivals();
  context.create_stream({.priority = -1})
      .launch(Kernel("urgent", {.cpu = [&](auto&) { journal.note(1); }}), {});
  gate.open();
  context.synchronize();
  EXPECT_EQ(journal.entries(), (std::vector{0, 1, 0, 0}));
}

TEST(Workers, EndlessUrgentWorkDoesNotStarveBulkWorkAndStopsWhenCancelled) {
  const Context context("cpu", {.threads = 1});
  const Stream urgent = context.create_stream({.priority = -5});
  const Stream bulk = context.create_stream();
  const Kernel nothing("nothing", {.cpu = [](auto&) {}});
  urgent.launch(nothing, {.grid = {1U << 30, 1U << 30}});
  bulk.launch(nothing, {.grid = {100}});
  EXPECT_TRUE(bulk.synchronize_for(patience));
  context.shutdown(ShutdownMode::cancel).get();
  EXPECT_FAILS(urgent.synchronize(), cancelled);
}

TEST(Workers, ThreadsCapsAContextAndCoresPinsIt) {
  std::atomic<int> inside = 0;
  const Kernel alone("alone", {.cpu = [&](auto&) {
                       EXPECT_EQ(++inside, 1);
                       yield_thread();
                       --inside;
                     }});
  const Context capped("cpu", {.threads = 1});
  for (int index = 0; index < 3; ++index) capped.create_stream().launch(alone, {.grid = {50}});
  capped.synchronize();

  const int core = platform::allowed_cores().back();
  // macOS neither pins a thread nor says where it is.
  const int reported = platform::current_core() < 0 ? -1 : core;
  const Context pinned("cpu", {.cores = {core}});
  pinned.default_stream().launch(
      Kernel("where", {.cpu = [&](auto&) { EXPECT_EQ(platform::current_core(), reported); }}),
      {.grid = {50}});
  pinned.synchronize();
  EXPECT_EQ(worker_count(pinned), 1);
  EXPECT_FAILS(Context("cpu", {.cores = {-1}}), invalid_argument, "core -1");
  EXPECT_FAILS(Context("tpu"), not_found, "tpu");
}

TEST(Workers, RefuseToBlockAndRunNoContinuations) {
  const Stream stream = Context("cpu").create_stream();
  const Promise<void> promise;
  const auto where = promise.future().then([] { return on_compute_worker(); });
  stream.launch(Kernel("waits", {.cpu =
                                     [promise](auto&) {
                                       promise.set_value();
                                       Signal().wait(1);
                                     }}),
                {});
  EXPECT_FAILS(stream.synchronize(), deadlock, "kernel");
  EXPECT_FALSE(where.get());
}

TEST(Workers, PassOnAKernelsExceptionAsItWasThrownAndRunNoCallback) {
  const Stream stream = Context("cpu").create_stream();
  const Promise<bool> on_worker;
  stream.launch(Kernel("throws", {.cpu = [](auto&) { throw std::out_of_range("mine"); }}), {});
  stream.callback([on_worker](const Status&) { on_worker.set_value(on_compute_worker()); });
  EXPECT_THROW(stream.synchronize(), std::out_of_range);
  EXPECT_FALSE(on_worker.future().get());
}

TEST(Cpu, HasThePropertiesOfThisMachineAndNoneOfAGpu) {
  const DeviceProperties cpu = devices().at(0);
  EXPECT_EQ(cpu.compute_units, platform::usable_core_count());
  EXPECT_EQ(cpu.total_memory, platform::total_memory().value());
  EXPECT_EQ(cpu.unified_memory, true);
  EXPECT_EQ(cpu.instruction_set.value().starts_with("avx"), platform::processor_features().avx2);
  EXPECT_FALSE(cpu.warp_size || cpu.compute_capability || cpu.memory_clock_mhz);
}

TEST(Logging, ADeleterThatThrowsIsLoggedAndWithNoLoggerNothingIsPrinted) {
  const Context context("cpu");
  int word = 0;
  const Promise<std::string> logged;
  set_logger([logged](LogLevel, std::string_view text) { logged.set_value(std::string(text)); },
             LogLevel::error);
  context.wrap_memory(&word, sizeof word, [] { throw std::logic_error("still in use"); });
  ASSERT_TRUE(logged.future().wait_for(patience));
  EXPECT_TRUE(mentions(logged.future().get(), {"deleter", "still in use"}));

  set_logger({});
  ::testing::internal::CaptureStdout();
  ::testing::internal::CaptureStderr();
  log_message(LogLevel::error, "for nobody");
  EXPECT_EQ(::testing::internal::GetCapturedStderr() + ::testing::internal::GetCapturedStdout(),
            "");
}

TEST(Jobs, AFailureReachesThoseWhoNeedTheJobButNotItsStream) {
  const Stream stream = Context("cpu").create_stream();
  const Signal signal;
  const auto failing = std::make_shared<CountingJob>(5);
  failing->failing_phase = 3;
  const Event done = submit_job(stream, {.job = failing, .signals = {{signal, 1}}}).done;
  const auto needing = std::make_shared<CountingJob>(1);
  const auto after = std::make_shared<CountingJob>(1);
  submit_job(stream, {.job = needing, .needs = {done}});
  submit_job(stream, {.job = after, .after = {done}});
  stream.synchronize();
  EXPECT_FAILS(signal.wait(1), io_error);
  EXPECT_EQ(failing->phase, 3);
  EXPECT_EQ(needing->phase, 0);
  EXPECT_EQ(needing->finished.future().get().code(), ErrorCode::io_error);
  EXPECT_TRUE(after->finished.future().get().ok());
}

TEST(Jobs, AnAbandonedJobStopsWaitingAndDropsItsBuffers) {
  const Context context("cpu");
  const Stream stream = context.create_stream();
  const JobTicket ticket = submit_job(stream, {.job = std::make_shared<CountingJob>(1),
                                               .waits = {{Signal(), 1}},
                                               .writes = {allocate_idle(context, 64)}});
  EXPECT_EQ(context.memory_pool().statistics().bytes_in_use, 64);
  ticket.abandon({ErrorCode::timeout, "late"}, true);
  EXPECT_FAILS(ticket.done.synchronize(), timeout, "late");
  EXPECT_EQ(context.memory_pool().statistics().bytes_in_use, 0);
}

TEST(HostWork, StartsInOrderOfPriorityAmongStreamsThatAreReadyTogether) {
  // Bulk work keeps every host thread, and hands each one on only when the test says so.
  constexpr int bulk_streams = 2000;
  const Context context("cpu");
  const Gate gate;
  const Journal journal;
  for (int index = 0; index < bulk_streams; ++index) {
    context.create_stream().enqueue([=] {
      journal.note(0);
      gate.pass();
    });
  }
  context.create_stream({.priority = -1}).enqueue([=] {
    journal.note(1);
    gate.open();
  });
  context.synchronize();
  const std::vector<int> starts = journal.entries();
  EXPECT_EQ(starts.back(), 0) << "the urgent work, submitted last, also started last";
}

TEST(Pool, GivesBackTheFreePagesBetweenLiveBuffersBeforeItFails) {
  constexpr std::size_t piece = 64 << 10;
  const Context context("cpu", {.memory_limit = 256 * piece});
  const Stream stream = context.create_stream();
  std::vector<Buffer> pieces(256);
  for (Buffer& buffer : pieces) stream.fill(buffer = stream.allocate(piece), 7);
  stream.synchronize();
  for (std::size_t index = 0; index < pieces.size(); index += 2) pieces[index] = {};
  stream.fill(stream.allocate(128 * piece), 8);
  for (std::size_t index = 1; index < pieces.size(); index += 2) {
    ASSERT_TRUE(stream.download<int>(pieces[index]).get() == std::vector(piece / 4, 7));
  }
  EXPECT_EQ(context.memory_pool().statistics().peak_bytes_reserved, 256 * piece);
  pieces.clear();
  stream.synchronize();
  EXPECT_EQ(context.memory_pool().trim(), 256 * piece);
  EXPECT_EQ(context.memory_pool().statistics().bytes_reserved, 0);
}

TEST(Pool, NearItsLimitServesEveryRequestThatFitsAndKeepsLiveBytes) {
  constexpr std::size_t limit = 16 << 20;
  const std::size_t page = platform::page_size();
  for (unsigned seed = 0; seed < 4; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    std::mt19937 random(seed);
    const Context context("cpu", {.memory_limit = limit});
    const Stream stream = context.create_stream();
    std::vector<Buffer> live(24);
    std::size_t in_use = 0;
    for (int step = 0; step < 400; ++step) {
      const std::size_t slot = random() % live.size();
      if (live[slot].size() > 0) {
        const std::vector<char> mark(live[slot].size(), static_cast<char>(slot + 1));
        ASSERT_EQ(std::memcmp(live[slot].host_span<char>().data(), mark.data(), mark.size()), 0);
      }
      in_use -= std::exchange(live[slot], {}).size();
      // Each live buffer may keep part of a page at either end.
      const std::size_t room = limit - in_use - 2 * page * live.size();
      const std::size_t size = (room >> random() % 10) / 64 * 64;
      live[slot] = stream.allocate(size);
      in_use += size;
      std::memset(live[slot].host_span<char>().data(), static_cast<int>(slot + 1), size);
    }
    EXPECT_LE(context.memory_pool().statistics().peak_bytes_reserved, limit);
    live.clear();
    context.memory_pool().trim();
    EXPECT_EQ(context.memory_pool().statistics().bytes_reserved, 0);
  }
}

TEST(Devices, AutoLogsItsChoice) {
  std::string log;
  set_logger([&](LogLevel, std::string_view message) { log += message; }, LogLevel::info);
  const Context context("auto");
  set_logger({});
  EXPECT_TRUE(mentions(log, {"\"auto\" chose " + context.device()}));
}

}  // namespace
}  // namespace headrace::test
