#include "kernels/peak.hpp"

#include "kernels/cpu/simd/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

// Enough chains to fill every unit through its latency, and few enough to stay in registers.
constexpr int chains = HWY_ARCH_ARM_A64 ? 24 : 12;

double multiply_adds(long rounds) {
  volatile float opaque = 0.5F;  // Keeps the compiler from folding or dropping the loop.
  const Vector factor = splat(opaque);
  Vector sums[chains];
  HEADRACE_UNROLL
  for (Vector& sum : sums) sum = splat(opaque);
  for (long round = 0; round < rounds; ++round) {
    HEADRACE_UNROLL
    for (Vector& sum : sums) sum = hn::MulAdd(sum, factor, factor);
  }
  HEADRACE_UNROLL
  for (const Vector& sum : sums) opaque = hn::GetLane(sum);
  return 2.0 * lanes * chains * static_cast<double>(rounds);
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {
HWY_EXPORT(multiply_adds);
}  // namespace headrace::kernels::cpu

double headrace::bench::run_multiply_adds(long rounds) {
  using namespace kernels::cpu;
  return HWY_DYNAMIC_DISPATCH(multiply_adds)(rounds);
}
#endif
