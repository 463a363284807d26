// Allocations on the host: those of the CPU's pool, and every one of loading, compiling and
// planning.

#include <cstdlib>
#include <new>

#include "driver/cpu/cpu_device.hpp"
#include "faults/trial.hpp"
#include "headrace/onnx.hpp"
#include "runtime/context_state.hpp"
#include "runtime/handles.hpp"

namespace headrace::test {
namespace {

/// The CPU, but from one allocation on it has no room. The pool tries again before it gives up.
class ShortCpu final : public driver::Device {
 public:
  void arm(std::int64_t number) { countdown_.arm(number); }
  bool disarm() {
    is_full_ = false;
    return countdown_.disarm();
  }
  int live() const { return *live_; }

  std::shared_ptr<driver::Memory> allocate(std::size_t bytes, driver::MemoryKind kind) override {
    if (countdown_.strikes()) is_full_ = true;
    if (is_full_) return nullptr;
    std::shared_ptr<driver::Memory> memory = cpu_->allocate(bytes, kind);
    ++*live_;
    memory->release = [live = live_, release = std::move(memory->release)] {
      release();
      --*live;
    };
    return memory;
  }

  const DeviceProperties& properties() const override { return cpu_->properties(); }
  std::optional<std::size_t> free_memory() const override { return {}; }
  NativeHandle native_handle() const override { return nullptr; }
  std::size_t alignment() const override { return cpu_->alignment(); }
  std::shared_ptr<driver::Memory> wrap(NativeHandle handle, std::size_t bytes) override {
    return cpu_->wrap(handle, bytes);
  }
  bool can_address(const driver::Memory& memory) const override {
    return cpu_->can_address(memory);
  }
  void read(const driver::Region& from, void* to) override { cpu_->read(from, to); }
  void write(const driver::Region& to, const void* from) override { cpu_->write(to, from); }
  WorkerPool* workers() override { return cpu_->workers(); }
  std::unique_ptr<driver::Queue> create_queue(const driver::QueueOptions&) override { return {}; }
  bool has_code(const KernelSource&) const override { return false; }
  std::unique_ptr<driver::Function> build(const std::string&, const KernelSource&) override {
    return {};
  }

 private:
  const std::shared_ptr<driver::Device> cpu_ = driver::cpu_device();
  const std::shared_ptr<std::atomic<int>> live_ = std::make_shared<std::atomic<int>>(0);
  Countdown countdown_;
  std::atomic<bool> is_full_ = false;
};

TEST(MemoryFaults, EachAllocationOfTheCpusPoolMayFail) {
  const auto cpu = std::make_shared<ShortCpu>();
  const Faults faults{
      // Under a small limit, the pool takes little at a time and so asks often.
      .make_context =
          [&] {
            return detail::Handles::context(
                detail::ContextState::create(cpu, {.memory_limit = 64 << 10}));
          },
      .arm = [&](std::int64_t number) { cpu->arm(number); },
      .disarm = [&] { return cpu->disarm(); },
      .check_for_leaks = [&] { EXPECT_TRUE(eventually([&] { return cpu->live() == 0; })); },
      .rounds = 2};
  EXPECT_GT(fail_each_in_turn(faults).reported, 0);
}

// Of this thread alone, as the replaced operators below keep them.
constinit thread_local std::int64_t allocations_left = 0, blocks_held = 0;

TEST(MemoryFaults, EachAllocationOfLoadingCompilingAndPlanningMayFail) {
  const Context context("cpu", {.threads = 1});
  const std::filesystem::path path = HEADRACE_SOURCE_DIR "/demo/digits.onnx";
  const Feeds feeds{{"pixels", noise<std::uint8_t>({2, 1, 8, 8}, 0, 16)}};
  const std::vector<std::pair<ValueKey, Shape>> shapes{{"pixels", {2, 1, 8, 8}}};
  const Tensor expected = load_onnx(path).compile(context).run(feeds).at("scores");
  int failures = 0;
  for (bool struck = true; struck && !HasFailure(); ++failures) {
    const std::int64_t held = blocks_held;
    std::optional<Executable> model;
    allocations_left = failures + 1;
    Status status = test::outcome_of([&] {
      model = load_onnx(path, {.threads = 1}).compile(context);
      model->prepare(shapes);
    });
    struck = std::exchange(allocations_left, 0) == 0;
    EXPECT_TRUE(status.ok() || status.code() == ErrorCode::out_of_memory) << status.message();
    status = {};
    // A run's memory is freed by other threads too, which would spoil the count.
    if (model) std::jthread([&] { EXPECT_TRUE(agrees(model->run(feeds).at("scores"), expected)); });
    EXPECT_TRUE(model || blocks_held == held) << "allocation " << failures + 1 << " leaks";
  }
  std::printf("%d allocations failed in turn\n", failures - 1);
  EXPECT_GT(failures, 500);
}

}  // namespace
}  // namespace headrace::test

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  using namespace headrace::test;
  if (std::exchange(allocations_left, std::max<std::int64_t>(allocations_left - 1, 0)) == 1)
    return nullptr;
  ++blocks_held;
  return std::malloc(std::max<std::size_t>(bytes, 1));
}
void* operator new(std::size_t bytes) {
  if (void* const block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept {
  if (block != nullptr) --headrace::test::blocks_held;
  std::free(block);
}
void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }
