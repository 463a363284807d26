#include "platform/processor.hpp"

#include <array>
#include <vector>

#include "platform/core_times.hpp"
#include "platform/windows/win32.hpp"

namespace headrace::platform {
namespace {

bool read_processor_value(const wchar_t* name, DWORD type, void* value, DWORD bytes) {
  return RegGetValueW(HKEY_LOCAL_MACHINE, LR"(HARDWARE\DESCRIPTION\System\CentralProcessor\0)",
                      name, type, nullptr, value, &bytes) == ERROR_SUCCESS;
}

// Some processors pad their names.
std::optional<std::string> processor_text(const wchar_t* name) {
  std::array<wchar_t, 256> value{};
  if (!read_processor_value(name, RRF_RT_REG_SZ, value.data(), sizeof value)) return std::nullopt;
  std::string text = to_utf8(value.data());
  text.erase(text.find_last_not_of(' ') + 1);
  if (text.empty()) return std::nullopt;
  return text.substr(text.find_first_not_of(' '));
}

double seconds_of(FILETIME time) { return static_cast<double>(ticks_of(time)) * 1e-7; }

}  // namespace

Processor describe_processor() {
  Processor processor{processor_text(L"ProcessorNameString"), processor_text(L"VendorIdentifier")};
  DWORD megahertz = 0;
  read_processor_value(L"~MHz", RRF_RT_REG_DWORD, &megahertz, sizeof megahertz);
  if (megahertz != 0) processor.clock_mhz = static_cast<int>(megahertz);
  return processor;
}

// Those of the first core, which is a fast one where there are two kinds.
CacheSizes cache_sizes() {
  using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD bytes = 0;
  GetLogicalProcessorInformationEx(RelationCache, nullptr, &bytes);
  std::vector<std::byte> records(bytes);
  const auto record_at = [&](std::size_t at) {
    return reinterpret_cast<Record*>(records.data() + at);
  };
  if (GetLogicalProcessorInformationEx(RelationCache, record_at(0), &bytes) == 0) return {};
  CacheSizes sizes;
  for (std::size_t at = 0; at < bytes; at += record_at(at)->Size) {
    const CACHE_RELATIONSHIP& cache = record_at(at)->Cache;
    if ((cache.Type != CacheData && cache.Type != CacheUnified) || cache.CacheSize == 0) continue;
    if (cache.Level == 1 && !sizes.level1) sizes.level1 = cache.CacheSize;
    if (cache.Level == 2 && !sizes.level2) sizes.level2 = cache.CacheSize;
  }
  return sizes;
}

bool is_apple_silicon() { return false; }

// Windows does not say, and its own clock reads that counter where it can.
bool counter_is_steady() { return false; }

std::optional<CoreTimes> read_core_times() {
  FILETIME idle, kernel, user, created, ended, own_kernel, own_user;
  if (GetSystemTimes(&idle, &kernel, &user) == 0 ||
      GetProcessTimes(GetCurrentProcess(), &created, &ended, &own_kernel, &own_user) == 0) {
    return std::nullopt;
  }
  const double all = seconds_of(kernel) + seconds_of(user);  // The kernel's includes idling.
  return CoreTimes{all, all - seconds_of(idle), seconds_of(own_kernel) + seconds_of(own_user)};
}

}  // namespace headrace::platform
