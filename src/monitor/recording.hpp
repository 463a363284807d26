#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/device.hpp"
#include "headrace/memory_pool.hpp"
#include "trace/run_tally.hpp"
#include "trace/span.hpp"

namespace headrace::monitor {

using trace::Kind;
using trace::Span;
using trace::Time;

/// Each for one second.
struct Peaks {
  std::optional<double> flops = {};
  std::optional<double> bytes = {};
  bool contended = false;  ///< No measurement of them has had the device to itself.
};

struct RecordedDevice {
  std::string id = {}, name = {};
  Time added = 0;
  int units = 1;      ///< How many blocks of a launch it needs to be full.
  int warp_size = 0;  ///< 0 if it has none.
  Peaks peaks = {};
  PoolStatistics pool = {};
  std::optional<std::size_t> memory = {};  ///< The pool's limit, or else the device's size.
  driver::Sensors sensors = {};
  /// Contexts that have the same one, if it is not empty, compete for one set of compute units.
  std::string hardware = {};
  bool obeys_priority = true;   ///< False for a GPU, whose driver takes a priority as a hint.
  trace::RunTallies runs = {};  ///< Since it was added.
  /// Where its peaks are kept, or empty if they were not asked for.
  std::string peaks_key = {};
};

/// All that an analysis rests on. Spans may lie partly or wholly outside the window.
struct Recording {
  Time begin = 0, end = 0;
  std::vector<RecordedDevice> devices = {};
  std::vector<Span> spans = {};
  std::uint64_t dropped = 0;
  Time complete_since = 0;  ///< No span that was dropped ends later.
};

}  // namespace headrace::monitor
