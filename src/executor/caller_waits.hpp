#pragma once

namespace headrace::detail {

/// While one lives, this thread will wait for the runs that it submits, so it may as well compute
/// a brief one itself.
class CallerWaits {
 public:
  CallerWaits() noexcept;
  CallerWaits(const CallerWaits&) = delete;
  CallerWaits& operator=(const CallerWaits&) = delete;
  ~CallerWaits();
};

}  // namespace headrace::detail
