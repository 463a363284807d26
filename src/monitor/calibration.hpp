#pragma once

#include <cstddef>

#include "monitor/recording.hpp"
#include "runtime/context_state.hpp"

namespace headrace::monitor {

/// Gives `device` the peaks of the context's share of its hardware: from this process's memory,
/// from the kernel cache on disk, or measured now, which blocks. One that cannot be measured is
/// logged, and absent.
void calibrate(detail::ContextState& context, RecordedDevice& device);

/// Measures them now, whatever is known.
Peaks measure_peaks(detail::ContextState& original);

/// The best FLOP/s of the work that proves what a device can do, or 0. Most work proves nothing:
/// its algorithm may save arithmetic, or its counts are the application's word. None proves a
/// bandwidth.
double arithmetic_reached(const Recording& recording, std::size_t device);

/// Raises the peaks of the calibrated devices to what their recorded work or a later calibration
/// has reached, here and for later monitors.
void update_peaks(Recording& recording);

}  // namespace headrace::monitor
