#pragma once

#include <cstdint>

namespace headrace::trace {

/// Nanoseconds on the one clock of all records. It is always positive, so 0 can mean "never".
using Time = std::int64_t;

/// Measures the clock's rate, which takes two milliseconds the first time. `now` needs it done.
void start_clock();

Time now() noexcept;

}  // namespace headrace::trace
