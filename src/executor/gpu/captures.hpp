#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "base/locks.hpp"
#include "driver/device.hpp"
#include "executor/gpu/loaded_plan.hpp"

namespace headrace::detail {

/// One plan's captures, such as CUDA graphs, and the decision whether to make them. A capture has
/// its addresses built in, so it serves only the runs at one site: those whose arena, and each
/// input that the plan updates, lie at the same addresses. It is made once several runs have been
/// there. Any thread may call it.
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
  /// The inputs that a replay uses where they lie. The others pass through the arena.
  const std::vector<std::size_t>& inputs_in_place() const { return in_place_; }
  /// For a run that is about to start. `site` is its arena, and then its inputs in place.
  Choice choose(std::span<const driver::Region> site);
  /// If the capture fails or saves too few calls, it gives null, and none is tried again.
  std::shared_ptr<const driver::Replay> capture(const LoadedPlan& loaded, const GpuMemory& memory);

 private:
  /// It keeps no memory alive, and matches none that a driver later gives at the same address.
  struct Address {
    std::weak_ptr<const driver::Memory> memory;
    std::size_t offset = 0;
  };
  struct Site {
    std::vector<Address> addresses;
    int runs = 0;
    std::shared_ptr<const driver::Replay> replay = {};
  };

  bool outweighs_copies(std::size_t saved_calls) const;
  Site& visit(std::span<const driver::Region> regions);

  const compiler::Plan& plan_;
  driver::Device& device_;
  const std::vector<std::size_t> in_place_;
  std::atomic<bool> enabled_;

  Mutex mutex_;            // Guards `sites_`.
  std::list<Site> sites_;  // The most recently used first.
};

}  // namespace headrace::detail
