#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "base/locks.hpp"
#include "compiler/cpu_substitute.hpp"
#include "compiler/plan.hpp"
#include "executor/gpu/captures.hpp"
#include "executor/gpu/gpu_resources.hpp"
#include "headrace/executable.hpp"
#include "kernels/gpu/tuner.hpp"
#include "runtime/job.hpp"

namespace headrace::compiler {

/// The memory of one run of a plan on a GPU.
struct GpuMemory {
  driver::Region arena;
  std::vector<driver::Region> inputs = {}, outputs = {};
};

/// What a plan has on its GPU, and how it gets into a queue. The plan owns it. Any thread may call
/// it.
///
/// Its arena is the plan's, followed by the record of a failure and, if it may be replayed, by a
/// slot for each input and output.
class GpuPlan {
 public:
  using Choice = Captures::Choice;
  struct Options {
    bool replay = true, tune = true;
    bool shapes_vary = false;  ///< If so, `load` also builds what other shapes would need.
  };

  /// The runtime lets a run into a queue that has any room. One with more entries than this might
  /// fill it, and block.
  static constexpr std::size_t max_entries_at_once = 448;

  GpuPlan(const Plan& plan, std::shared_ptr<GpuResources> resources, const Options& options);

  std::size_t arena_bytes() const { return arena_bytes_; }
  /// Whether a kernel may record a failure, which a run must then read.
  bool can_fail() const { return can_fail_; }
  driver::Region failure_in(const driver::Region& arena) const;
  [[noreturn]] void throw_failure(const kernels::gpu::Failure& failure) const;

  /// Builds and chooses the kernels and uploads the constants, unless that is done. It blocks. A
  /// caller whose stream's `priority` is above the default waits for no tuning, not even another's.
  /// Once `stops` gives true, it returns early, and the plan may not be loaded.
  void load(int priority = 0, const std::function<bool()>& stops = nullptr);
  /// Loads it too.
  PlanSummary summarize();
  /// After a first run, which may have made a library load its own code.
  void note_warm() { warm_ = true; }
  /// Whether a whole run can be put into a queue without blocking.
  bool is_prompt() const { return warm_ && !falls_back_ && !plan_.rest; }

  // These three only once it is loaded. `compute` may be null if it is prompt.
  const trace::Work& total_work() const { return total_work_; }
  std::size_t launch_count() const { return launch_count_; }
  void issue(driver::Queue& queue, const GpuMemory& memory, const StreamJob::Compute* compute,
             trace::StepTimer* steps = nullptr) const;

  Choice choose(const driver::Region& arena) {
    return replays_ ? captures_.choose(arena) : Choice();
  }
  /// Makes a replay. If that fails or saves too few calls, it gives null, and none is tried again.
  std::shared_ptr<const driver::Replay> capture(const driver::Region& arena);
  /// The memory that a capture in this arena uses.
  GpuMemory slots_in(const driver::Region& arena) const;

 private:
  bool may_gain_from_replay() const;
  bool outweighs_copies(std::size_t saved_calls) const;
  void install(std::vector<kernels::gpu::Tuner::Choice> kernels);
  void count_launches();
  const kernels::cpu::TiledKernel& cpu_kernel(std::size_t index) const;
  void issue_launch(driver::Launcher& queue, const GpuMemory& memory, std::size_t index,
                    std::vector<driver::Region>& operands) const;
  std::size_t reserve(std::size_t bytes);
  void report_fallbacks() const;
  driver::Region region_at(const Place& place, const GpuMemory& memory) const;
  void run_on_cpu(std::size_t launch_index, const GpuMemory& memory,
                  const StreamJob::Compute& compute) const;

  const Plan& plan_;
  const std::shared_ptr<GpuResources> resources_;
  const Options options_;
  bool can_fail_ = false;
  std::atomic<bool> falls_back_ = false;
  std::size_t arena_bytes_ = 0;
  std::size_t failure_offset_ = 0;
  std::vector<std::size_t> slot_offsets_;  // Of the inputs, and then of the outputs.
  std::atomic<bool> replays_ = false;
  std::atomic<bool> warm_ = false;
  Captures captures_;

  Mutex tuning_mutex_;  // Held by a caller that may tune, so that others like it wait their turn.
  Mutex load_mutex_;    // Guards the members below, which never change once `loaded_` is set.
  std::atomic<bool> loaded_ = false;
  std::vector<kernels::gpu::Tuner::Choice> kernels_;  // For each launch.
  std::map<std::size_t, CpuSubstitute>
      substitutes_;  // For those that proved not to fit the device.
  std::vector<GpuResources::Constant> constants_;
  std::size_t launch_count_ = 0;
  std::vector<trace::Work> work_;  // For each launch.
  trace::Work total_work_;
};

}  // namespace headrace::compiler
