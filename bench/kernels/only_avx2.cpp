// With LD_PRELOAD, hides AVX-512 and AVX-VNNI from every library of a process, so that Headrace and
// its peers all take their kernels for older processors. Linux turns each `cpuid` into a signal, on
// processors that have the flag `cpuid_fault`.

#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

bool allow_cpuid(bool allowed) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed ? 1L : 0L) == 0;
}

void answer_cpuid(int /*signal*/, siginfo_t* cause, void* context) {
  greg_t* const registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const void* instruction = nullptr;
  std::memcpy(static_cast<void*>(&instruction), &registers[REG_RIP], sizeof instruction);
  if (cause->si_code != SI_KERNEL || std::memcmp(instruction, "\x0F\xA2", 2) != 0) {
    std::signal(SIGSEGV, SIG_DFL);  // A real fault, which now happens again.
    return;
  }
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]),
             part = static_cast<unsigned>(registers[REG_RCX]);
  unsigned a = 0, b = 0, c = 0, d = 0;
  allow_cpuid(true);
  __cpuid_count(leaf, part, a, b, c, d);
  allow_cpuid(false);
  if (leaf == 7 && part == 0) {
    b &=
        ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG |
           bit_AVX512VPOPCNTDQ);
  }
  if (leaf == 7 && part == 1) a &= ~(bit_AVXVNNI | bit_AVX512BF16);
  registers[REG_RAX] = a;
  registers[REG_RBX] = b;
  registers[REG_RCX] = c;
  registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

[[gnu::constructor]] void trap_cpuid() {
  struct sigaction action{};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, nullptr);
  if (allow_cpuid(false)) return;
  std::perror("only_avx2: this system cannot trap cpuid");
  std::_Exit(2);
}

}  // namespace
