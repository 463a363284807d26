#include "kernels/gpu/dialect.hpp"

#include <fmt/core.h>

#include <array>

namespace headrace::kernels::gpu {
namespace {

struct Spelling {
  std::string_view macro, cuda, opencl;
};

// All that tells the two languages apart, but for how a buffer is passed: see `KernelCall::buffer`.
constexpr std::array spellings = {
    Spelling{"KERNEL", R"(extern "C" __global__ void __launch_bounds__(GROUP_SIZE))",
             "__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void"},
    Spelling{"RESIDENT_KERNEL(groups)",
             R"(extern "C" __global__ void __launch_bounds__(GROUP_SIZE, groups))",
             "__kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void"},
    Spelling{"FUNCTION", "static __device__ __forceinline__", "static inline"},
    Spelling{"GLOBAL", "", "__global"},
    Spelling{"SHARED", "__shared__", "__local"},
    Spelling{"IN_SHARED", "", "__local"},
    Spelling{"RESTRICT", "__restrict__", "restrict"},
    Spelling{"ALIGNED(bytes)", "__align__(bytes)", "__attribute__((aligned(bytes)))"},
    Spelling{"THREAD", "((int)threadIdx.x)", "((int)get_local_id(0))"},
    Spelling{"GROUP", "((idx)blockIdx.x)", "((idx)get_group_id(0))"},
    Spelling{"BARRIER()", "__syncthreads()", "barrier(CLK_LOCAL_MEM_FENCE)"},
    // Threads this near to each other can swap values with no barrier.
    Spelling{"WARP", "32", "1"},
    Spelling{"SHUFFLE(value, mask)", "__shfl_xor_sync(0xffffffffu, value, mask)", "(value)"},
    Spelling{"CLAIM(word, value)", "(atomicCAS(word, 0, value) == 0)",
             "(atomic_cmpxchg(word, 0, value) == 0)"},
    Spelling{"BITS_OF(x)", "__float_as_uint(x)", "as_uint(x)"},
    Spelling{"FLOAT_OF(bits)", "__uint_as_float(bits)", "as_float((uint)(bits))"},
    Spelling{"LONG", "long long", "long"},
};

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

}  // namespace

KernelSource spell(const Source& source, Dialect dialect, bool divides_exactly) {
  const bool cuda = dialect == Dialect::cuda;
  std::string text = fmt::format("#define GROUP_SIZE {}\n", group_size);
  if (!cuda) text += "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n#endif\n";
  for (const Spelling& spelling : spellings) {
    text += fmt::format("#define {} {}\n", spelling.macro, cuda ? spelling.cuda : spelling.opencl);
  }
  text += common;
  text += divides_exactly ? exact_division : refined_division;
  text += source.text;
  if (cuda) return {.cuda = std::move(text)};
  // Some drivers print warnings, and general code earns a few: an unsigned number is never below 0.
  KernelSource spelled{.opencl = std::move(text), .opencl_options = {"-w"}};
  if (divides_exactly)
    spelled.opencl_options.emplace_back("-cl-fp32-correctly-rounded-divide-sqrt");
  return spelled;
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
