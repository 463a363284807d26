// macOS binds no thread to a core. A thread's quality of service decides which kind it gets.

#include "platform/cores.hpp"

#include <pthread.h>
#include <pthread/qos.h>

#include <numeric>
#include <string>

#include "platform/macos/sysctl.hpp"

namespace headrace::platform {

std::vector<int> allowed_cores() {
  std::vector<int> cores(sysctl_number("hw.logicalcpu").value_or(1));
  std::iota(cores.begin(), cores.end(), 0);
  return cores;
}

// A phase ends with its last tile, and an efficiency core takes several times as long over one.
// Other levels than the first can be fast too: an M5 Max has 6 "Super" and 12 "Performance" cores.
std::size_t usable_core_count() {
  std::size_t count = 0;
  const std::size_t levels = sysctl_number("hw.nperflevels").value_or(0);
  for (std::size_t level = 0; level < levels; ++level) {
    const std::string prefix = "hw.perflevel" + std::to_string(level);
    if (level == 0 || sysctl_text((prefix + ".name").c_str()) == "Performance") {
      count += sysctl_number((prefix + ".logicalcpu").c_str()).value_or(0);
    }
  }
  return count != 0 ? count : allowed_cores().size();
}

void pin_this_thread(const std::vector<int>& /*cores*/) {}

// Not USER_INTERACTIVE, since the application's own interface must stay ahead of the workers.
void prefer_fast_cores() noexcept { pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0); }

int current_core() noexcept { return -1; }

void move_off_cores(std::span<const int> /*cores*/) noexcept {}

}  // namespace headrace::platform
