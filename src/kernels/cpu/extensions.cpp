#include "kernels/cpu/extensions.hpp"

#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/locks.hpp"

namespace headrace::kernels::cpu {
namespace {

std::atomic<bool> extensions_allowed = true;

// Each is used only beside a Highway target, which has checked that the system saves its registers.
Extensions query_extensions() {
  Extensions found;
#if defined(__aarch64__) && defined(__linux__)
  found.dots = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  found.bf16_dots = found.fast_bf16 = (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#elif defined(__x86_64__)
  unsigned a = 0, b = 0, c = 0, d = 0;
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d) == 0) return found;
  found.wide_dots = (c & bit_AVX512VNNI) != 0;
  found.byte_tables = (c & bit_AVX512VBMI) != 0;
  __get_cpuid_count(7, 1, &a, &b, &c, &d);
  found.dots = (a & bit_AVXVNNI) != 0;
  found.bf16_dots = (a & bit_AVX512BF16) != 0;
  // Intel's cores issue the instruction so seldom that f32 is as fast, or faster.
  found.fast_bf16 = found.bf16_dots && __builtin_cpu_is("amd");
#endif
  return found;
}

}  // namespace

Extensions extensions() {
  return extensions_allowed ? made_once([] { return query_extensions(); }) : Extensions();
}

void allow_extensions(bool allowed) { extensions_allowed = allowed; }

}  // namespace headrace::kernels::cpu
