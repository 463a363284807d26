#pragma once

// A model's whole life, in which one call is made to fail.

#include <atomic>

#include "headrace/graph.hpp"
#include "headrace/ops.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"
#include "support/tensors.hpp"

namespace headrace::test {

/// Picks the call that fails.
class Countdown {
 public:
  void arm(std::int64_t number) { left_ = number; }
  /// Whether a call has failed since.
  bool disarm() { return left_.exchange(0) <= 0; }
  /// For each call, on any thread.
  bool strikes() {
    if (left_ <= 0) return false;
    return left_.fetch_sub(1) == 1;
  }

 private:
  std::atomic<std::int64_t> left_ = 0;
};

using test::eventually;

/// Runs a model often enough that a GPU takes each of its ways: on a host thread, straight into the
/// queue, and as a replay. A second stream reads each result, and a variable counts the runs.
class Trial {
 public:
  /// A plain one has a single kernel, and no variable.
  Trial(Context context, bool plain) : context_(std::move(context)) {
    const Value x = graph_.placeholder("x", DType::f32, {"rows", width});
    y_ = x * x;
    if (plain) return;
    const Value w = graph_.constant(floats(std::vector<float>(width * width, 1), {width, width}));
    y_ = matmul(relu(matmul(y_, w)), w) * (1.0 / (width * width));
    for (int count = 0; count < 4; ++count) y_ = sum(softmax(y_), {1}, true) * y_;
    count_ = graph_.variable("count", floats({0}));
    steps_ = {graph_.assign(count_, count_ + 1)};
  }

  /// Throws the first failure. A run that reports none must be right.
  void run(int rounds) {
    if (!model_) model_ = graph_.compile(context_, {y_}, steps_);
    const Stream first = context_.create_stream({.non_blocking = true});
    const Stream second = context_.create_stream({.non_blocking = true});
    const Tensor ones = floats(std::vector<float>(2 * width, 1), {2, width});
    for (int round = 0; round < rounds; ++round) {
      const Run made = model_->run_async(first, {{"x", ones}});
      ++submitted_;
      const Run used = model_->run_async(second, {{"x", made.results().at(y_)}});
      ++submitted_;
      EXPECT_TRUE(agrees(used.get().at(y_).to_host(), ones));
      succeeded_ += 2;
    }
  }

  /// No assignment of a run that succeeded is lost, and none counts twice.
  void check_count() const {
    if (!count_) return;
    const double count = numbers(graph_.read_variable(count_))[0];
    EXPECT_GE(count, succeeded_);
    EXPECT_LE(count, submitted_);
  }

 private:
  static constexpr std::size_t width = 128;  // Enough for cuBLASLt to be given the products.

  Context context_;
  Graph graph_;
  Value y_, count_;
  std::vector<Node> steps_;
  std::optional<Executable> model_;
  int submitted_ = 0, succeeded_ = 0;
};

/// What `fail_each_in_turn` does.
struct Faults {
  std::function<Context()> make_context;
  std::function<void(std::int64_t)> arm;
  std::function<bool()> disarm;  ///< Gives whether the fault has struck.
  std::function<void()> check_for_leaks = [] {};
  int rounds = 1;
  bool plain = false;
};

struct FaultCounts {
  int struck = 0, reported = 0;
};

/// Fails the first call, then the second, and so on until a trial ends before its fault. Each must
/// be reported or worked round, and leave the same context and executable fit for use.
inline FaultCounts fail_each_in_turn(const Faults& faults) {
  FaultCounts counts;
  for (bool struck = true; struck && !::testing::Test::HasFailure();) {
    SCOPED_TRACE("call " + std::to_string(counts.struck + 1));
    {
      const Context context = faults.make_context();
      {
        Trial trial(context, faults.plain);
        faults.arm(counts.struck + 1);
        const Status status = test::outcome_of([&] { trial.run(faults.rounds); });
        struck = faults.disarm();
        counts.struck += struck ? 1 : 0;
        counts.reported += status.ok() ? 0 : 1;
        EXPECT_TRUE(struck || status.ok()) << status.message();
        EXPECT_NE(status.code(), ErrorCode::unknown) << status.message();
        EXPECT_NE(status.code(), ErrorCode::device_lost) << status.message();
        const Status again = test::outcome_of([&] {
          trial.run(1);
          trial.check_count();
        });
        EXPECT_TRUE(again.ok()) << again.message() << ", after: " << status.message();
      }
      EXPECT_TRUE(eventually([&] {
        const PoolStatistics pool = context.memory_pool().statistics();
        return pool.bytes_in_use + pool.bytes_pending == 0;
      }));
    }
    faults.check_for_leaks();
  }
  std::printf("%d calls failed in turn: %d gave an error, and the rest were worked round\n",
              counts.struck, counts.reported);
  return counts;
}

}  // namespace headrace::test
