#pragma once

#include <atomic>
#include <string>
#include <thread>

namespace headrace::cli {

/// A bar on stderr for as long as it lives, if that is a terminal and the work turns out to be
/// long. Until it is given a fraction, it shows only that work is going on, and for how long.
class Progress {
 public:
  explicit Progress(std::string label);

  /// From 0 to 1. Any thread may call it, as often as it likes.
  void set(double fraction) { fraction_ = fraction; }

 private:
  void draw_until(const std::stop_token& stop) const;

  std::string label_;
  std::atomic<double> fraction_ = -1;
  std::jthread painter_;
};

}  // namespace headrace::cli
