#include <fmt/format.h>

#include <cstdio>
#include <numeric>

#include "commands.hpp"
#include "driver/registry.hpp"
#include "headrace/context.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

// A first compilation can take several seconds.
constexpr std::chrono::seconds time_limit(60);
constexpr std::uint32_t group_size = 32, count = 64 * group_size, factor = 3, filler = 7;

Kernel make_kernel() {
  const auto on_cpu = [](const KernelBlock& block) {
    const auto words = block.buffer<std::uint32_t>(0);
    const std::uint32_t first = block.index.x * block.size.x;
    for (std::uint32_t at = first; at < first + block.size.x; ++at) {
      words[at] = words[at] * block.scalar<std::uint32_t>(1) + at;
    }
  };
  return Kernel("self_test", {.cpu = on_cpu,
                              .cuda = R"(
    extern "C" __global__ void self_test(unsigned* words, unsigned factor) {
      const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
      words[at] = words[at] * factor + at;
    })",
                              .opencl = R"(
    __kernel void self_test(__global uint* words, uint factor) {
      const uint at = get_global_id(0);
      words[at] = words[at] * factor + at;
    })",
                              .metal = R"(
    #include <metal_stdlib>
    using namespace metal;
    kernel void self_test(device uint* words [[buffer(0)]], constant uint& factor [[buffer(1)]],
                          uint at [[thread_position_in_grid]]) {
      words[at] = words[at] * factor + at;
    })"});
}

void self_test(const std::string& device) {
  const Context context(device);
  const Stream first = context.create_stream({.name = "transfers"});
  const Stream second = context.create_stream({.name = "kernel"});
  std::vector<std::uint32_t> values(count);
  std::iota(values.begin(), values.end(), 1);
  const Buffer source = first.allocate(count * sizeof(std::uint32_t));
  const Buffer words = first.allocate(source.size());
  first.upload(source, values);
  first.copy(words, source);
  first.fill(words.slice(0, sizeof(filler)), filler);
  values.front() = filler;
  second.wait(first.record());
  second.launch(make_kernel(), {.grid = {count / group_size}, .block = {group_size}},
                {in_out(words), factor});
  const auto download = second.download<std::uint32_t>(words);
  if (!download.wait_for(time_limit)) {
    throw Error(ErrorCode::timeout, fmt::format("no answer in {} seconds. {}", time_limit.count(),
                                                context.describe_stalls()));
  }
  const std::vector<std::uint32_t>& results = download.get();
  for (std::uint32_t at = 0; at < count; ++at) {
    if (results[at] == values[at] * factor + at) continue;
    throw Error(ErrorCode::internal, fmt::format("value {} came back as {} instead of {}", at,
                                                 results[at], values[at] * factor + at));
  }
}

}  // namespace

void doctor() {
  fmt::print("Drivers\n");
  TableRows rows;
  for (const DriverStatus& driver : drivers()) {
    rows.push_back({std::string(to_string(driver.kind)), driver.available ? "found" : "missing",
                    driver.detail});
  }
  print_table(rows);

  fmt::print("\nSelf-tests: transfers, an event between two streams, and a kernel\n");
  int failures = 0;
  for (const DeviceProperties& device : devices()) {
    // If a driver crashes the program, the output shows which.
    fmt::print("  {} ({}): ", device.id, printable(device.name));
    std::fflush(stdout);
    try {
      self_test(device.id);
      const std::string objection = driver::objection_to_graphs(device.id);
      fmt::print("passed{}{}\n", objection.empty() ? "" : ", but ", printable(objection));
    } catch (const Error& error) {
      fmt::print("FAILED: {}\n", printable(error.what()));
      ++failures;
    }
  }
  if (failures == 0) return;
  throw Error(ErrorCode::unavailable, counted(failures, "self-test") + " failed");
}

}  // namespace headrace::cli
