#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/device.hpp"
#include "headrace/value.hpp"
#include "timing.hpp"

namespace headrace::cli {

/// What `bench` measured. Times are in seconds.
struct BenchReport {
  /// What one device did while throughput was measured.
  struct Share {
    std::string device, description;
    std::size_t runs = 0;
    bool lost = false;
  };

  std::string model, device;
  std::vector<Share> shares;
  std::vector<ValueInfo> inputs;
  std::size_t streams = 0, runs = 0;
  double load = 0, first_run = 0, runs_per_second = 0;
  Latency latency;
  std::optional<double> flops;  ///< Of one run, unless a shape depends on data.
  std::optional<std::size_t> memory_growth;

  double fraction(const Share& share) const {
    return static_cast<double>(share.runs) / static_cast<double>(runs);
  }
};

/// What `bench` measured of a language model. Rates are tokens a second, over all sequences.
struct GenerationReport {
  std::string model, device;
  std::size_t sequences = 0, prompt_tokens = 0, tokens = 0, rounds = 0, cache_bytes_per_token = 0;
  double load = 0, first_token = 0, prompt_rate = 0, decode_rate = 0;
};

void print_json(const BenchReport& report);
void print_json(const GenerationReport& report);
void print_json(const std::vector<DeviceProperties>& devices);

}  // namespace headrace::cli
