#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "base/locks.hpp"
#include "driver/device.hpp"

namespace headrace::compiler {

/// One plan's captures. Each is tied to the place of its arena, and is made only when runs keep
/// finding their arena there. Any thread may call it.
class Captures {
 public:
  struct Choice {
    std::shared_ptr<const driver::Replay> replay;
    bool capture = false;  ///< Whether this run should make the capture that is missing.
  };

  /// For a run that is about to start.
  Choice choose(const driver::Region& arena);

  void add(const driver::Region& arena, std::shared_ptr<const driver::Replay> replay);

 private:
  struct Place {
    std::weak_ptr<const driver::Memory> memory;
    std::size_t offset = 0;
    int runs = 0;
    std::shared_ptr<const driver::Replay> replay = {};
  };

  Place& visit(const driver::Region& arena);

  Mutex mutex_;              // Guards `places_`.
  std::list<Place> places_;  // The most recently used first.
};

}  // namespace headrace::compiler
