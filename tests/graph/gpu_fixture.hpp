#pragma once

#include <mutex>

#include "graph/graph_fixture.hpp"
#include "headrace/log.hpp"

namespace headrace::test {

/// For what only a GPU does. It keeps the log, and runs an executable often enough to take every
/// path: the first run on a host thread, later ones at once, and on CUDA a capture and its replays.
class GpuTest : public GraphTest {
 protected:
  static constexpr int runs_to_settle = 5;

  void SetUp() override {
    if (on_cpu()) GTEST_SKIP() << "it needs HEADRACE_TEST_DEVICE to name a GPU";
    set_logger(
        [log = log_](LogLevel /*level*/, std::string_view message) {
          const std::lock_guard lock(log->mutex);
          log->lines.emplace_back(message);
        },
        LogLevel::debug);
  }
  void TearDown() override { set_logger({}); }

  std::ptrdiff_t logged(std::string_view text) const {
    const std::lock_guard lock(log_->mutex);
    return std::ranges::count_if(
        log_->lines, [&](const std::string& line) { return line.find(text) != std::string::npos; });
  }

  static std::ptrdiff_t count_kernels(const Executable& executable, std::string_view prefix) {
    return std::ranges::count_if(executable.prepare().launches, [&](const auto& launch) {
      return launch.kernel.starts_with(prefix);
    });
  }

  /// One encoder layer over [length] tokens, wide enough for a vendor's library.
  Value encoder(const Value& tokens) { return encode(gather(weight({50, 128}), tokens)); }
  /// The same over [length, 128] embeddings.
  Value encode(const Value& x) {
    constexpr std::int64_t width = 128;
    const auto dense = [&](const Value& x) {
      return matmul(x, weight({width, width}, -0.1, 0.1)) + weight({width});
    };
    const auto heads = [&] { return transpose(reshape(dense(x), {-1, 4, 32}), {1, 0, 2}); };
    const Value mixed =
        reshape(transpose(attention(heads(), heads(), heads()), {1, 0, 2}), {-1, width});
    const Value normal = layer_norm(dense(mixed) + x, weight({width}), weight({width}));
    return dense(gelu(dense(normal))) + normal;
  }
  static Tensor tokens(std::int64_t length) { return noise<std::int64_t>({length}, 0, 49); }

  /// Expects what the CPU gives, for new feeds each time.
  void expect_like_cpu(const Executable& executable, const Value& y,
                       const std::function<Feeds()>& make_feeds, double tolerance = 1e-4) {
    for (int run = 0; run < runs_to_settle; ++run) {
      const Feeds given = make_feeds();
      EXPECT_TRUE(
          agrees(executable.run(stream, given).at(y), graph.run(given, {y}).at(y), tolerance))
          << "run " << run;
    }
  }

  Stream stream = context.create_stream({.non_blocking = true});

 private:
  struct Log {
    std::mutex mutex;
    std::vector<std::string> lines;
  };
  std::shared_ptr<Log> log_ = std::make_shared<Log>();
};

}  // namespace headrace::test
