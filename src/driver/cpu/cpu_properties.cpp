#include "driver/cpu/cpu_properties.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <string_view>

namespace headrace::driver {
namespace {

// As many levels as NVIDIA's GPUs have, so that a program's priorities mean the same on both.
constexpr PriorityRange cpu_priorities = {.least_urgent = 0, .most_urgent = -5};

/// From a file of "key : value" lines.
std::optional<std::string> first_value(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    const std::size_t colon = line.find_first_not_of(" \t", key.size());
    if (colon == std::string::npos || line[colon] != ':') continue;
    const std::size_t value = line.find_first_not_of(" \t", colon + 1);
    if (value != std::string::npos) return line.substr(value);
  }
  return std::nullopt;
}

std::optional<std::string> instruction_set() {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512f")) return "avx512";
  if (__builtin_cpu_supports("avx2")) return "avx2";
  if (__builtin_cpu_supports("sse4.2")) return "sse4";
  return "sse2";
#elif defined(__aarch64__)
  return "neon";
#else
  return std::nullopt;
#endif
}

}  // namespace

DeviceProperties query_cpu_properties(std::size_t workers, const ControlGroups& groups) {
  DeviceProperties cpu;
  cpu.id = "cpu";
  cpu.name = first_value("/proc/cpuinfo", "model name").value_or("CPU");
  cpu.vendor = first_value("/proc/cpuinfo", "vendor_id");
  cpu.instruction_set = instruction_set();
  if (const auto megahertz = first_value("/proc/cpuinfo", "cpu MHz")) {
    cpu.clock_mhz = std::atoi(megahertz->c_str());
  }
  if (const long pages = sysconf(_SC_PHYS_PAGES); pages > 0) {
    const std::size_t physical = pages * sysconf(_SC_PAGESIZE);
    cpu.total_memory = std::min(physical, groups.memory_limit().value_or(physical));
  }
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) cpu.l2_cache_size = bytes;
#endif
  cpu.unified_memory = true;
  cpu.compute_units = static_cast<int>(workers);
  for (const detail::DTypeTraits& type : detail::dtype_table)
    cpu.supported_types.push_back(type.dtype);
  cpu.priority_range = cpu_priorities;
  return cpu;
}

std::optional<std::size_t> query_available_memory(const ControlGroups& groups) {
  const auto kibibytes = first_value("/proc/meminfo", "MemAvailable");
  if (!kibibytes) return std::nullopt;
  const std::size_t available = std::strtoull(kibibytes->c_str(), nullptr, 10) * 1024;
  return std::min(available, groups.memory_left().value_or(available));
}

}  // namespace headrace::driver
