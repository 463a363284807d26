#pragma once

// How the trace and the page lay spans out.

#include <string>
#include <vector>

#include "monitor/analysis/analysis.hpp"

namespace headrace::monitor {

/// A stream, or one lane of the spans that are in no stream. Both lists are in order of start.
struct Row {
  std::size_t device = 0;
  std::string name;
  Spans spans = {};
  Spans steps = {};  ///< The kernels within those of `spans` that are runs.
};

/// By device: the application's spans, ExecutionContext operations, streams, and then the pool.
std::vector<Row> lay_out(const Analysis& analysis);

/// For each span by index, whether it is on the critical path.
std::vector<bool> mark_critical_path(const Analysis& analysis);

}  // namespace headrace::monitor
