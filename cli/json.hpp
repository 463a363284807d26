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
  std::string model, device;
  std::vector<ValueInfo> inputs;
  std::size_t streams = 0, runs = 0;
  double load = 0, first_run = 0, runs_per_second = 0;
  Latency latency;
  std::optional<double> flops;  ///< Of one run, unless a shape depends on data.
  std::optional<std::size_t> memory_growth;
};

void print_json(const BenchReport& report);
void print_json(const std::vector<DeviceProperties>& devices);

}  // namespace headrace::cli
