#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "base/locks.hpp"
#include "runtime/memory/byte_range.hpp"
#include "runtime/stream/operation.hpp"

namespace headrace::detail {

/// How much of the legacy stream a more urgent blocking stream must wait for. That is all of it but
/// the runs that were submitted with no stream, which count only where they use the same bytes.
class LegacyOrder {
 public:
  /// For each operation of the legacy stream, in order, with how many have finished.
  void add(const StreamOperation& operation, std::uint64_t completed);

  /// The last operation of the legacy stream that `urgent` comes after, or 0.
  std::uint64_t last_before(const StreamOperation& urgent);

 private:
  struct StreamlessRun {
    std::uint64_t sequence = 0;
    std::vector<ByteRange> reads = {}, writes = {};
    std::vector<LateUse> late_uses = {};

    bool conflicts_with(const Use& use) const;
  };

  SpinLock lock_;                   // Guards the members below.
  std::uint64_t binding_ = 0;       // All later work comes after this operation.
  std::deque<StreamlessRun> runs_;  // Those after it.
};

}  // namespace headrace::detail
