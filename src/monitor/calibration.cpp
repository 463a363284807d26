#include "monitor/calibration.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <mutex>
#include <sstream>

#include "base/log.hpp"
#include "base/worker_pool.hpp"
#include "driver/kernel_cache.hpp"
#include "monitor/multiply_adds.hpp"
#include "runtime/handles.hpp"
#include "runtime/stream/stream_state.hpp"

namespace headrace::monitor {
namespace {

using detail::ContextState;
using detail::Handles;

constexpr double least_seconds = 0.004;
// The best of these counts, since other programs only ever slow a device down.
constexpr int trials = 6;
constexpr std::uint32_t most_rounds = 1 << 22;

// Both do 64 operations a round in each thread. OpenCL's has vectors, for devices that are CPUs.
constexpr double gpu_flops_per_round = 64;
constexpr const char* cuda_source = R"(
extern "C" __global__ void multiply_adds(float* out, float factor, unsigned rounds) {
  float sums[8];
  for (int chain = 0; chain < 8; ++chain) sums[chain] = threadIdx.x + chain;
  for (unsigned round = 0; round < rounds; ++round) {
#pragma unroll
    for (int step = 0; step < 32; ++step) sums[step % 8] = fmaf(sums[step % 8], factor, factor);
  }
  float total = 0;
  for (int chain = 0; chain < 8; ++chain) total += sums[chain];
  if (total < 0) *out = total;
})";
constexpr const char* opencl_source = R"(
__kernel void multiply_adds(__global float* out, float factor, uint rounds) {
  float8 a = (float8)(0, 1, 2, 3, 4, 5, 6, 7) + (float)get_local_id(0);
  float8 b = a + 8, c = a + 16, d = a + 24, f = factor;
  for (uint round = 0; round < rounds; ++round) {
    a = mad(a, f, f); b = mad(b, f, f); c = mad(c, f, f); d = mad(d, f, f);
  }
  a += b + c + d;
  float total = dot(a.lo, a.hi);
  if (total < 0) *out = total;
})";

double seconds_of(const Stream& stream, const std::function<void()>& work) {
  const Event start = stream.record();
  work();
  const Event end = stream.record();
  end.synchronize();
  return std::chrono::duration<double>(end.elapsed_since(start)).count();
}

double best_seconds(const Stream& stream, const std::function<void()>& work) {
  double best = seconds_of(stream, work);
  for (int trial = 1; trial < trials; ++trial) best = std::min(best, seconds_of(stream, work));
  return best;
}

double measure_arithmetic(const Stream& stream) {
  constexpr long cpu_rounds = 40'000;  // About 100 microseconds, like any tile.
  const DeviceProperties device = stream.context().properties();
  const auto cpu = [](const KernelBlock&) { run_multiply_adds(cpu_rounds); };
  const Kernel kernel("multiply_adds", {.cpu = cpu, .cuda = cuda_source, .opencl = opencl_source});
  const Buffer never_written = stream.allocate(sizeof(float));
  const auto units = static_cast<std::uint32_t>(std::max(device.compute_units, 1));
  LaunchShape shape{{8 * units}, {std::min(256U, device.max_threads_per_block.value_or(1))}};
  std::uint32_t rounds = 1;
  const auto launch = [&] { stream.launch(kernel, shape, {out(never_written), 0.5F, rounds}); };

  const bool on_cpu = device.kind == DeviceKind::cpu;
  seconds_of(stream, launch);  // It includes compiling.
  std::uint32_t& size = on_cpu ? shape.grid.x : rounds;
  while (seconds_of(stream, launch) < least_seconds && size < most_rounds) size *= 2;
  const double per_block =
      on_cpu ? run_multiply_adds(cpu_rounds) : gpu_flops_per_round * rounds * shape.block.x;
  return per_block * shape.grid.x / best_seconds(stream, launch);
}

double measure_bandwidth(const Stream& stream) {
  const DeviceProperties device = stream.context().properties();
  // Well over the caches, and a small part of what is free.
  std::size_t bytes =
      std::clamp<std::size_t>(4 * device.l2_cache_size.value_or(0), 64 << 20, 256 << 20);
  bytes = std::min(bytes, device.free_memory.value_or(SIZE_MAX) / 8) & ~std::size_t{0xFFF};
  const Buffer from = stream.allocate(bytes);
  const Buffer to = stream.allocate(bytes);
  stream.fill(from, std::uint32_t{1});
  stream.fill(to, std::uint32_t{0});
  return 2.0 * static_cast<double>(bytes) / best_seconds(stream, [&] { stream.copy(to, from); });
}

// In a context of its own, which no monitor watches and no limit binds.
Peaks measure(ContextState& original) {
  const Context context = Handles::context(
      ContextState::create(original.device(), {.threads = original.options().threads}));
  const auto attempt = [&](const char* what,
                           double (*peak)(const Stream&)) -> std::optional<double> {
    try {
      const double rate = peak(context.create_stream(
          {.priority = context.priority_range().most_urgent, .non_blocking = true}));
      if (std::isfinite(rate) && rate > 0) return rate;
    } catch (const Error& error) {
      log_message(LogLevel::warning, "the monitor could not measure the peak {} of {}: {}", what,
                  context.device(), error.what());
    }
    return {};
  };
  return {attempt("arithmetic", measure_arithmetic), attempt("bandwidth", measure_bandwidth)};
}

bool other_work_is_pending() {
  return std::ranges::any_of(ContextState::all(), [](const auto& context) {
    return std::ranges::any_of(context->streams(),
                               [](const auto& stream) { return !stream->end().passed(); });
  });
}

// The week is in it, so that a figure taken on a busy machine does not last.
std::string key_of(const ContextState& context) {
  const DeviceProperties& device = context.properties();
  const auto week = std::chrono::floor<std::chrono::weeks>(std::chrono::system_clock::now());
  return fmt::format("peaks of {} {}, driver {}, {} of {} units, week {}", device.id, device.name,
                     device.driver_version.value_or(""),
                     context.worker_share() ? context.worker_share()->limit : 0,
                     device.compute_units, week.time_since_epoch().count());
}

struct Known {
  std::mutex mutex;  // Guards `peaks`, and keeps two measurements from disturbing each other.
  std::map<std::string, Peaks> peaks;
};

}  // namespace

Peaks peaks_of(ContextState& context) {
  const std::string key = key_of(context);
  auto& known = process_instance<Known>();
  const std::lock_guard guard(known.mutex);
  if (const auto found = known.peaks.find(key); found != known.peaks.end()) return found->second;

  const auto cache = driver::KernelCache::from_environment();
  double flops = 0, bytes = 0;
  if (std::istringstream(cache.load(key).value_or("")) >> flops >> bytes) {
    return known.peaks[key] = {flops, bytes};
  }
  const bool was_quiet = !other_work_is_pending();
  const Peaks peaks = measure(context);
  if (was_quiet && !other_work_is_pending() && peaks.flops && peaks.bytes) {
    cache.store(key, fmt::format("{:.0f} {:.0f}", *peaks.flops, *peaks.bytes));
    known.peaks[key] = peaks;
  }
  return peaks;
}

}  // namespace headrace::monitor
