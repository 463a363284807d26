#pragma once

#include "monitor/recording.hpp"
#include "runtime/context_state.hpp"

namespace headrace::monitor {

/// The peaks of the context's share of its device: from this process's memory, from the kernel
/// cache on disk, or measured now, which blocks. One that cannot be measured is logged, and absent.
Peaks peaks_of(detail::ContextState& context);

}  // namespace headrace::monitor
