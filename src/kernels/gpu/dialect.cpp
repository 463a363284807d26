#include "kernels/gpu/dialect.hpp"

#include <fmt/format.h>

#include "base/fail.hpp"
#include "driver/graph_needs.hpp"

namespace headrace::kernels::gpu {
namespace {

// WARP is how many neighbouring threads can swap values with no barrier. Every pointer says where
// it points, with GLOBAL, IN_SHARED or IN_THREAD. THREAD and GROUP work only in a kernel's own
// body.
constexpr std::string_view cuda_macros = R"(
#define KERNEL extern "C" __global__ void __launch_bounds__(GROUP_SIZE)
#define RESIDENT_KERNEL(groups) extern "C" __global__ void __launch_bounds__(GROUP_SIZE, groups)
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED __shared__
#define IN_SHARED
#define IN_THREAD
#define RESTRICT __restrict__
#define ALIGNED(bytes) __align__(bytes)
#define THREAD ((int)threadIdx.x)
#define GROUP ((idx)blockIdx.x)
#define BARRIER() __syncthreads()
#define WARP 32
#define SHUFFLE(value, mask) __shfl_xor_sync(0xffffffffu, value, mask)
#define CLAIM(word, value) (atomicCAS(word, 0, value) == 0)
#define BITS_OF(x) __float_as_uint(x)
#define FLOAT_OF(bits) __uint_as_float(bits)
#define LONG long long
)";

// In PoCL 3.1, groups that run at once can share a local array that is passed to a function, unless
// that is inlined.
constexpr std::string_view opencl_macros = R"(
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define RESIDENT_KERNEL(groups) __kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED __local
#define IN_SHARED __local
#define IN_THREAD
#define RESTRICT restrict
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define THREAD ((int)get_local_id(0))
#define GROUP ((idx)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define WARP 1
#define SHUFFLE(value, mask) (value)
#define CLAIM(word, value) (atomic_cmpxchg(word, 0, value) == 0)
#define BITS_OF(x) as_uint(x)
#define FLOAT_OF(bits) as_float((uint)(bits))
#define LONG long
)";

// NVRTC has no standard headers.
constexpr std::string_view common = R"(
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef LONG i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned LONG u64;
#define INF FLOAT_OF(0x7f800000u)
#define UNROLL _Pragma("unroll")
#define RUN_OF(T) struct ALIGNED(LANES * sizeof(T)) { T lane[LANES]; }
#define LESSER(a, b) ((b) < (a) ? (b) : (a))
)";

constexpr std::string_view exact_division = R"(
#define QUOTIENT(a, b) ((a) / (b))
#define ROOT(x) sqrt(x)
)";

// OpenCL allows f32 division 2.5 ulp of error and a square root 3, but its fma is exact. So the
// residual is too, and one step of Newton's method removes the error. f64 has none.
constexpr std::string_view refined_division = R"(
FUNCTION float corrected(float rough, float residual, float slope) {
  const float better = rough + residual / slope;
  return residual != 0 && fabs(better) < INF ? better : rough;
}
FUNCTION float refined_quotient(float a, float b, float rough) {
  return corrected(rough, fma(-rough, b, a), b);
}
FUNCTION float refined_root(float x, float rough) {
  return corrected(rough, fma(-rough, rough, x), 2 * rough);
}
#define QUOTIENT(a, b) (sizeof((a) / (b)) == 4 ? refined_quotient(a, b, (a) / (b)) : (a) / (b))
#define ROOT(x) (sizeof(x) == 4 ? refined_root(x, sqrt(x)) : sqrt(x))
)";

KernelSource package_cuda(std::string text, bool /*divides_exactly*/) {
  return {.cuda = std::move(text)};
}

// Some drivers print warnings, and general code earns a few: an unsigned number is never below 0.
KernelSource package_opencl(std::string text, bool divides_exactly) {
  KernelSource source{.opencl = std::move(text), .opencl_options = {"-w"}};
  if (divides_exactly) source.opencl_options.emplace_back("-cl-fp32-correctly-rounded-divide-sqrt");
  return source;
}

}  // namespace

// NVRTC has no header for 16-bit floats, hence the PTX.
constinit const Dialect cuda_dialect{.kind = DeviceKind::cuda,
                                     .name = "CUDA",
                                     .macros = cuda_macros,
                                     .from_f16 = R"(
FUNCTION float from_f16(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
)",
                                     .to_f16 = R"(
FUNCTION u16 to_f16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}
)",
                                     .buffer_parameter = "GLOBAL {const}{type}* RESTRICT {name}",
                                     .scalars_parameter = "const Scalars scalars",
                                     .package = package_cuda};

// OpenCL has no arithmetic on 16-bit floats to rely on, but every device can load and store an f16.
constinit const Dialect opencl_dialect{.kind = DeviceKind::opencl,
                                       .name = "OpenCL",
                                       .macros = opencl_macros,
                                       .from_f16 = R"(
FUNCTION float from_f16(u16 bits) { return vload_half(0, (const __private half*)&bits); }
)",
                                       .to_f16 = R"(
FUNCTION u16 to_f16(float x) {
  u16 bits;
  vstore_half_rte(x, 0, (__private half*)&bits);
  return bits;
}
)",
                                       .buffer_parameter = "GLOBAL {const}u8* {name}_memory",
                                       .scalars_parameter = "const Scalars scalars",
                                       .buffer_binding = whole_buffer_binding,
                                       .package = package_opencl};

const Dialect& dialect_of(DeviceKind kind) {
  for (const Dialect* dialect : {&cuda_dialect, &opencl_dialect, &metal_dialect}) {
    if (dialect->kind == kind) return *dialect;
  }
  fail(ErrorCode::unsupported,
       "kernels cannot be generated for this kind of device: it has no dialect");
}

KernelSource spell(std::string_view kernel, const Dialect& dialect, bool divides_exactly) {
  return dialect.package(
      fmt::format("#define GROUP_SIZE {}{}{}{}{}", driver::graph_group_size, dialect.macros, common,
                  divides_exactly ? exact_division : refined_division, kernel),
      divides_exactly);
}

std::string_view stored_type(DType dtype) {
  if (dtype == DType::f32) return "float";
  if (dtype == DType::f64) return "double";
  return is_integer(dtype) ? to_string(dtype) : bits_type(size_of(dtype));
}

std::string_view bits_type(std::size_t bytes) {
  if (bytes == 1) return "u8";
  if (bytes == 2) return "u16";
  return bytes == 4 ? "u32" : "u64";
}

}  // namespace headrace::kernels::gpu
