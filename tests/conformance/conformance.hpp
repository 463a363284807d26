#pragma once

// The rules that every device keeps. Each test runs on the CPU with one worker, on the CPU with all
// of them, and on each GPU that is present.

#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "headrace/context.hpp"
#include "support/gate.hpp"
#include "support/outcome.hpp"

namespace headrace::test {

struct DeviceUnderTest {
  std::string label;
  std::string id;
  std::size_t threads = 0;

  friend void PrintTo(const DeviceUnderTest& device, std::ostream* out) { *out << device.label; }
};

class Conformance : public ::testing::TestWithParam<DeviceUnderTest> {
 protected:
  static Context make_context(ContextOptions options = {});
  Stream make_stream(const std::string& name = {}) const {
    return context.create_stream({.non_blocking = true, .name = name});
  }
  /// A buffer with these contents, on which no work is pending.
  Buffer make_words(const std::vector<std::uint32_t>& words) const;
  /// Reads through a stream of its own.
  std::vector<std::uint32_t> words_of(const Buffer& buffer) const;
  /// Fails the stream with `io_error` and the message "broken".
  static void break_stream(const Stream& stream);
  /// Holds the stream until the signal is raised to 1.
  static Signal hold(const Stream& stream);
  /// Whether the stream stays unfinished while another stream does a round of work on the device.
  bool is_held(const Stream& held) const;

  void TearDown() override;

  const Context context = make_context();
  const Stream stream = make_stream("main");
  const Journal journal;
};

/// `multiply_add(in_out words, u32 factor, u32 addend, u32 count)`, with a thread for each word.
const Kernel& multiply_add_kernel();
void multiply_add(const Stream& stream, const Buffer& words, std::uint32_t factor,
                  std::uint32_t addend);

/// Where a buffer starts, on any kind of device.
using Place = std::pair<NativeHandle, std::size_t>;
inline Place place_of(const Buffer& buffer) {
  return {buffer.native_handle(), buffer.native_offset()};
}

using Words = std::vector<std::uint32_t>;
using Entries = std::vector<int>;

}  // namespace headrace::test
