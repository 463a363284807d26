// Each kind of finding, on a real workload with that fault and on the same work without it.

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "base/cpu_set.hpp"
#include "headrace/monitor.hpp"

namespace headrace::testing {
namespace {

constexpr std::size_t mebibyte = 1 << 20;
constexpr int long_work = 200'000;  // Some hundreds of microseconds.

void compute(int steps) {
  volatile double value = 1;
  for (int step = 0; step < steps; ++step) value = value * 0.5 + 1;
}

void launch(const Stream& stream, std::uint32_t blocks, int steps) {
  static const Kernel kernel(
      "compute", {.cpu = [](const KernelBlock& block) { compute(block.scalar<int>(0)); }});
  stream.launch(kernel, {{blocks}}, {steps});
}

PerformanceReport observe(const std::vector<Stream>& streams, const std::function<void()>& submit) {
  const Monitor monitor;
  for (const Stream& stream : streams) stream.synchronize();
  for (const Stream& stream : streams) monitor.add_device(stream.context());
  submit();
  for (const Stream& stream : streams) stream.synchronize();
  return monitor.analyze();
}

class Findings : public ::testing::Test {
 protected:
  void SetUp() override {
#ifdef HEADRACE_SANITIZED
    GTEST_SKIP() << "a sanitizer changes where the time goes";
#endif
    if (allowed_cores().size() < 2) GTEST_SKIP() << "it needs two cores";
  }

  static Stream on_core(std::size_t index) {
    return Context("cpu", {.cores = {allowed_cores().at(index)}}).create_stream();
  }
  static Stream on_workers(std::size_t count) {
    return Context("cpu", {.threads = count}).create_stream();
  }

  /// Another program can plant a fault of its own in any one try.
  static void expect_in_some_try(const std::function<std::string()>& objection) {
    std::string last;
    for (int attempt = 0; attempt < 8; ++attempt) {
      last = objection();
      if (last.empty()) return;
    }
    ADD_FAILURE() << last;
  }

  static void expect_fault(FindingKind kind,
                           const std::function<PerformanceReport(bool planted)>& workload) {
    expect_in_some_try([&]() -> std::string {
      const PerformanceReport planted = workload(true), mended = workload(false);
      const std::string both = ":\n" + planted.summary() + "\nMended:\n" + mended.summary();
      const auto finding = std::ranges::find(planted.findings, kind, &Finding::kind);
      if (finding == planted.findings.end()) return "it was not found" + both;
      if (finding->advice.empty() || finding->evidence.empty()) return "it is bare" + both;
      if (std::ranges::count(mended.findings, kind, &Finding::kind) != 0)
        return "it is found when mended" + both;
      const auto saved = planted.active - mended.active;
      if (saved.count() <= 0) return "mending saved nothing" + both;
      // Where the bound is tight, the machine's own unevenness can pass it.
      if (saved > finding->saving + planted.active / 50)
        return "mending saved more than the bound" + both;
      return {};
    });
  }

  static PerformanceReport share_out(int to_second) {
    const std::vector streams{on_core(0), on_core(1)};
    return observe(streams, [&] {
      for (int job = 0; job < 100; ++job)
        launch(streams[job % 10 < to_second ? 1 : 0], 1, long_work);
    });
  }
};

TEST_F(Findings, AHealthySaturatedRunHasNone) {
  expect_in_some_try([] {
    const Stream stream = on_workers(2);
    const PerformanceReport alone = observe({stream}, [&] {
      for (int job = 0; job < 50; ++job) launch(stream, 8, long_work / 4);
    });
    for (const PerformanceReport& report : {alone, share_out(5)}) {
      if (!report.findings.empty() || report.devices[0].busy < 0.8 * report.active)
        return report.summary();
    }
    return std::string();
  });
}

TEST_F(Findings, IdleDevice) {
  expect_fault(FindingKind::idle_device, [](bool planted) { return share_out(planted ? 0 : 5); });
}

TEST_F(Findings, Imbalance) {
  expect_fault(FindingKind::imbalance, [](bool planted) { return share_out(planted ? 2 : 5); });
}

TEST_F(Findings, LaunchBound) {
  expect_fault(FindingKind::launch_bound, [](bool planted) {
    const Stream stream = on_workers(1);
    const int launches = planted ? 10'000 : 1;
    return observe({stream}, [&] {
      for (int job = 0; job < launches; ++job) launch(stream, 1, 1'000'000 / launches);
    });
  });
}

TEST_F(Findings, TransferBound) {
  expect_fault(FindingKind::transfer_bound, [](bool planted) {
    const Stream stream = on_workers(1);
    const Buffer from = stream.allocate(32 * mebibyte), to = stream.allocate(32 * mebibyte);
    stream.fill(from, 1);
    stream.fill(to, 0);
    return observe({stream}, [&] {
      for (int job = 0; job < 40; ++job) {
        if (planted || job == 0) stream.copy(to, from);
        launch(stream, 1, long_work);
      }
    });
  });
}

TEST_F(Findings, LowBandwidth) {
  const Kernel kernel("move", {.cpu = [](const KernelBlock& block) {
                        const auto from = block.buffer<const float>(0);
                        const auto to = block.buffer<float>(1);
                        const auto stride = block.scalar<std::size_t>(2);
                        if (stride == 1) {
                          std::memcpy(to.data(), from.data(), from.size_bytes());
                          return;
                        }
                        for (std::size_t first = 0; first < stride; ++first) {
                          for (std::size_t index = first; index < from.size(); index += stride)
                            to[index] = from[index];
                        }
                      }});
  expect_fault(FindingKind::low_bandwidth, [&](bool planted) {
    const Stream stream = on_workers(1);
    const Buffer from = stream.allocate(16 * mebibyte), to = stream.allocate(16 * mebibyte);
    stream.fill(from, 1);
    stream.fill(to, 0);
    const std::size_t stride = planted ? 1024 : 1;
    return observe({stream}, [&] { stream.launch(kernel, {}, {in(from), out(to), stride}); });
  });
}

TEST_F(Findings, Synchronization) {
  expect_fault(FindingKind::synchronization, [](bool planted) {
    const Stream stream = on_workers(1);
    return observe({stream}, [&] {
      for (int job = 0; job < 40; ++job) {
        compute(long_work);
        launch(stream, 1, 3 * long_work / 2);
        if (planted) stream.synchronize();
      }
    });
  });
}

TEST_F(Findings, PoorWorkgroupSize) {
  expect_fault(FindingKind::poor_workgroup_size, [](bool planted) {
    const Stream stream = on_workers(2);
    const int blocks = planted ? 1 : 8;
    return observe({stream}, [&] {
      for (int job = 0; job < 20; ++job) launch(stream, blocks, 4 * long_work / blocks);
    });
  });
}

TEST_F(Findings, MemoryPressure) {
  expect_fault(FindingKind::memory_pressure, [](bool planted) {
    const Context context("cpu", {.memory_limit = (planted ? 60 : 600) * mebibyte, .threads = 1});
    const Stream stream = context.create_stream();
    return observe({stream}, [&] {
      // One large block and two smaller ones cannot both stay reserved under the lower limit.
      for (int job = 0; job < 10; ++job) {
        std::vector<Buffer> buffers;
        for (int part = 0; part <= job % 2; ++part)
          buffers.push_back(stream.allocate((job % 2 == 0 ? 40 : 26) * mebibyte));
        for (const Buffer& buffer : buffers) stream.fill(buffer, job);
        stream.synchronize();
      }
    });
  });
}

}  // namespace
}  // namespace headrace::testing
