#pragma once

#include <cstdlib>
#include <string>

namespace headrace::test {

/// The device that the kernel and graph suites run on: HEADRACE_TEST_DEVICE, or the CPU.
inline std::string test_device() {
  const char* const id = std::getenv("HEADRACE_TEST_DEVICE");
  return id != nullptr ? id : "cpu";
}

inline bool on_cpu() { return test_device() == "cpu"; }

}  // namespace headrace::test
