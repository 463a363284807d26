#include "kernels/gpu/tensor_cores.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::string_view fragment_code = R"(
FUNCTION void {}(u32* to, const u32* from) {{
  const unsigned address = (unsigned)__cvta_generic_to_shared(from);
  asm volatile("ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 {{%0, %1, %2, %3}}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address) : "memory");
}}
)";

constexpr std::string_view asynchronous_copy_code = R"(
FUNCTION void start_copy(u32* to, const u16* from, bool exists) {
  const unsigned address = (unsigned)__cvta_generic_to_shared(to), bytes = exists ? 16 : 0;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(address), "l"(from), "r"(bytes) : "memory");
}
FUNCTION void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int count>
FUNCTION void await_batches_but() { asm volatile("cp.async.wait_group %0;" :: "n"(count) : "memory"); }
)";

constexpr std::string_view multiply_code = R"(
FUNCTION void multiply(float* c, const u32* a, const u32* b) {{
  asm("mma.sync.aligned.{0}.row.col.f32.{1}.{1}.f32 "
      "{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}}
)";

constexpr std::string_view round_to_tf32 = R"(
FUNCTION u32 round_to_word(float x) {
  u32 word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
  return word;
}
)";

constexpr std::string_view round_to_halves = R"(
FUNCTION u32 {}(float low, float high) {{
  u32 word;
  asm("cvt.rn.{}x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}}
)";

}  // namespace

void declare_pair_rounding(KernelCall& call, std::string_view name, DType dtype) {
  call.declare(fmt::format(round_to_halves, name, to_string(dtype)));
}

void declare_tensor_cores(KernelCall& call, DType factors) {
  call.declare(fmt::format(fragment_code, "load_fragments", ""));
  if (!is_half(factors)) {
    call.declare(round_to_tf32).declare(fmt::format(multiply_code, "m16n8k8", "tf32"));
    return;
  }
  declare_pair_rounding(call, "round_to_word", factors);
  call.declare(fmt::format(fragment_code, "load_transposed", ".trans"))
      .declare(fmt::format(multiply_code, "m16n8k16", to_string(factors)));
}

void declare_asynchronous_copies(KernelCall& call) { call.declare(asynchronous_copy_code); }

}  // namespace headrace::kernels::gpu
