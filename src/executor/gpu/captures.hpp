#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "base/locks.hpp"
#include "driver/device.hpp"
#include "executor/gpu/loaded_plan.hpp"

namespace headrace::detail {

/// One plan's captures, such as CUDA graphs, and the decision whether to make them. A capture has
/// its addresses built in, so it serves only runs whose arena is at one address, and it is made
/// once several runs have had theirs there. Any thread may call it.
class Captures {
 public:
  struct Choice {
    std::shared_ptr<const driver::Replay> replay;
    bool capture = false;  ///< Whether this run should make the capture that is missing.
  };

  /// Both must outlive it.
  Captures(const compiler::Plan& plan, driver::Device& device, bool allowed);

  /// False if replaying cannot pay, or a capture has shown that it does not.
  bool are_enabled() const { return enabled_; }
  /// For a run that is about to start.
  Choice choose(const driver::Region& arena);
  /// If the capture fails or saves too few calls, it gives null, and none is tried again.
  std::shared_ptr<const driver::Replay> capture(const LoadedPlan& loaded, const GpuMemory& memory);

 private:
  struct ArenaSite {
    std::weak_ptr<const driver::Memory> memory;
    std::size_t offset = 0;
    int runs = 0;
    std::shared_ptr<const driver::Replay> replay = {};
  };

  bool outweighs_copies(std::size_t saved_calls) const;
  ArenaSite& visit(const driver::Region& arena);

  const compiler::Plan& plan_;
  driver::Device& device_;
  std::atomic<bool> enabled_;

  Mutex mutex_;                 // Guards `sites_`.
  std::list<ArenaSite> sites_;  // The most recently used first.
};

}  // namespace headrace::detail
