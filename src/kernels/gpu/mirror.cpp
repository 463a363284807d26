#include "kernels/gpu/mirror.hpp"

#include "base/floats.hpp"
#include "kernels/gpu/scalar_code.hpp"
#include "kernels/gpu/tensor_cores.hpp"

namespace headrace::kernels::gpu {
namespace {

constexpr std::string_view read_f16_mirror = R"(
FUNCTION float mirrored_value(u16 bits, const float* original) {
  const float x = from_f16(bits);
  return fabs(x) < INF ? x : *original;
}
#define VALUE(name, place) mirrored_value(name##_mirror[place], name + (place))
)";

constexpr std::string_view read_bf16_mirror = R"(
#define VALUE(name, place) from_bf16(name##_mirror[place])
)";

constexpr std::string_view write_mirror = R"(
FUNCTION void store_one(float* to, u16* mirror, float x, bool always) {
  *mirror = (u16)mirror_word(x, 0);
  if (always || ESCAPES(x)) *to = x;
}
template <class Run>
FUNCTION void store_run(float* to, u16* mirror, const Run& run, bool always) {
  constexpr int pairs = sizeof(Run) / 8;
  if constexpr (pairs == 0) {
    store_one(to, mirror, run.lane[0], always);
  } else {
    struct ALIGNED(4 * pairs) Words { u32 word[pairs]; } words;
    UNROLL for (int i = 0; i < pairs; ++i) {
      words.word[i] = mirror_word(run.lane[2 * i], run.lane[2 * i + 1]);
      always |= ESCAPES(run.lane[2 * i]) | ESCAPES(run.lane[2 * i + 1]);
    }
    *(Words*)mirror = words;
    if (always) *(Run*)to = run;
  }
}
#define STORE_ONE(place, value) store_one(y + (place), y_mirror + (place), value, result_is_read)
#define STORE_RUN(place, run) store_run(y + (place), y_mirror + (place), run, result_is_read)
)";

constexpr std::string_view write_plainly = R"(
#define STORE_ONE(place, value) y[place] = value
#define STORE_RUN(place, run) *(GLOBAL Run*)(y + (place)) = run
)";

}  // namespace

void declare_values(KernelCall& call, const Mirrors& mirrors) {
  call.define("MIRRORED", is_half(mirrors.inputs) ? 1 : 0);
  if (!is_half(mirrors.inputs)) {
    call.define("VALUE(name, place)", "name[place]");
    return;
  }
  const std::string_view code = mirrors.inputs == DType::f16 ? read_f16_mirror : read_bf16_mirror;
  declare_scalar_functions(call, code);
  call.declare(code);
}

void add_mirror(KernelCall& call, std::string_view name, Slot input, const Mirrors& mirrors) {
  if (is_half(mirrors.inputs))
    call.input(fmt::format("{}_mirror", name), "u16", {Mirrors::of(input)});
}

void add_result(KernelCall& call, std::string_view type, Slot output, const Mirrors& mirrors) {
  call.output("y", type, {output});
  if (!is_half(mirrors.result)) {
    call.declare(write_plainly);
    return;
  }
  declare_pair_rounding(call, "mirror_word", mirrors.result);
  // From 65520 on, a value rounds to infinity in f16.
  call.output("y_mirror", "u16", {Mirrors::of(output)})
      .integer("result_is_read", mirrors.result_is_read ? 1 : 0)
      .define("ESCAPES(x)", mirrors.result == DType::f16 ? "!(fabs(x) < 65520.0f)" : "false")
      .declare(write_mirror);
}

std::string describe(const Mirrors& mirrors) {
  std::string text;
  if (is_half(mirrors.inputs)) text += fmt::format(" from {}", to_string(mirrors.inputs));
  if (is_half(mirrors.result))
    text +=
        fmt::format(" {}to {}", mirrors.result_is_read ? "also " : "", to_string(mirrors.result));
  return text;
}

}  // namespace headrace::kernels::gpu
