#pragma once

// The demo's workload: single digits that somebody waits for, and batches that keep a device busy.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "headrace/executable.hpp"

namespace headrace::cli {

class DemoTraffic {
 public:
  static constexpr std::size_t side = 8, pixels_per_digit = side * side;

  struct Outcome {
    std::vector<double> single_latencies, batch_latencies;  ///< In seconds. Neither is empty.
    double seconds = 0;
    std::vector<std::ptrdiff_t> guesses;  ///< From the last batch, one for each digit.
  };
  enum class Lane { urgent, shared_with_batches };

  /// Plans the model, and sizes the batches for the device. `pixels` must outlive it.
  DemoTraffic(Executable classifier, std::span<const std::uint8_t> pixels);

  std::size_t batch_size() const { return batch_.shape()[0]; }
  /// Sends each digit alone to an idle device. Gives each one's latency.
  std::vector<double> send_singles() const;
  /// Keeps batches queued for that long, while single digits arrive in that lane.
  Outcome send_both(Lane lane, double seconds) const;

 private:
  std::size_t digit_count() const { return pixels_.size() / pixels_per_digit; }
  Tensor repeated(std::size_t copies) const;
  double send_single(const Stream& stream, std::size_t digit) const;

  Executable classifier_;
  std::span<const std::uint8_t> pixels_;
  Stream urgent_, bulk_;
  Tensor batch_;
  std::size_t queued_batches_ = 0;
};

}  // namespace headrace::cli
