#pragma once

// A compiler's library destroys its globals when the process exits, and crashes any thread that is
// still inside it. So exit waits for such work, though never for long, and no more of it starts.

#include <functional>

namespace headrace::driver {

/// Call it once the library is loaded, since exit handlers run in reverse order.
void guard_exit();

bool process_is_exiting() noexcept;
/// Throws `unavailable` once the process has begun to exit.
void refuse_if_exiting();

/// Holds up exit until it is destroyed, or until `idle` gives true. That is called on the exiting
/// thread, and must not throw.
class ExitDelay {
 public:
  explicit ExitDelay(std::function<bool()> idle = {});
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay();

  bool over() const { return idle_ && idle_(); }

 private:
  const std::function<bool()> idle_;
};

}  // namespace headrace::driver
