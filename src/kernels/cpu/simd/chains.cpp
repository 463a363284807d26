// Takes a few vectors through several elementwise operations without leaving the registers. An
// addition in a loop of its own spends most of its time on loads, stores and the call.

#include <algorithm>

#include "base/simd_targets.hpp"
#include "kernels/cpu/simd/routines.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/chains.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::kernels::cpu::HWY_NAMESPACE {
namespace {

// Enough to repay choosing the operation, with registers left for a transcendental function.
constexpr int chain_vectors = lanes == 1 ? 1 : register_count / 4;

// The portable targets only approximate it.
constexpr bool rounds_exactly = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

bool has_link(ScalarOp op) {
  using enum ScalarOp;
  if (op == round) return rounds_exactly;
  for (const ScalarOp each :
       {negate, abs, relu, exp, tanh, sigmoid, add, subtract, multiply, divide, min, max}) {
    if (op == each) return true;
  }
  return false;
}

bool is_transcendental(const ChainLink& link) {
  return link.op == ScalarOp::exp || link.op == ScalarOp::tanh || link.op == ScalarOp::sigmoid;
}

// The elements from `first` on. With more than `chain_vectors`, no link may be transcendental.
template <int Vectors, class Access>
HWY_INLINE void run_links(const LoopInput& start, const ChainLink* link, const ChainLink* end,
                          Index first, Access access, float* output) {
  Vector values[Vectors];
  const auto each = [&](const auto& function) HWY_ATTR {
    HEADRACE_UNROLL
    for (Vector& value : values) value = function(value);
  };
  const auto with = [&](const LoopInput& other, const auto& function) HWY_ATTR {
    const auto* const from = static_cast<const float*>(other.data);
    if (other.step == 0) {
      const Vector repeated = load(from);
      return each([&](Vector x) HWY_ATTR { return function(x, repeated); });
    }
    HEADRACE_UNROLL
    for (int i = 0; i < Vectors; ++i)
      values[i] = function(values[i], access.load(from + first + i * lanes));
  };
  HEADRACE_UNROLL
  for (Vector& value : values) value = zero();
  with(start, [](Vector /*x*/, Vector y) HWY_ATTR { return y; });

  for (; link != end; ++link) {
    const auto in_order = [&](const auto& function) HWY_ATTR {
      if (!link->reversed) return with(link->other, function);
      with(link->other, [&](Vector x, Vector y) HWY_ATTR { return function(y, x); });
    };
    const auto each_if_room = [&]([[maybe_unused]] const auto& function) HWY_ATTR {
      if constexpr (Vectors <= chain_vectors) each(function);
    };
    // clang-format off
    switch (link->op) {
      case ScalarOp::negate: each([](Vector x) HWY_ATTR { return hn::Neg(x); }); break;
      case ScalarOp::abs: each([](Vector x) HWY_ATTR { return hn::Abs(x); }); break;
      case ScalarOp::relu: each([](Vector x) HWY_ATTR { return at_least(x, zero()); }); break;
      case ScalarOp::round: each([](Vector x) HWY_ATTR { return hn::Round(x); }); break;
      case ScalarOp::exp: each_if_room([](Vector x) HWY_ATTR { return exp(x); }); break;
      case ScalarOp::tanh: each_if_room([](Vector x) HWY_ATTR { return tanh(x); }); break;
      case ScalarOp::sigmoid: each_if_room([](Vector x) HWY_ATTR { return sigmoid(x); }); break;
      case ScalarOp::add: with(link->other, [](Vector x, Vector y) HWY_ATTR { return x + y; }); break;
      case ScalarOp::multiply: with(link->other, [](Vector x, Vector y) HWY_ATTR { return x * y; }); break;
      case ScalarOp::subtract: in_order([](Vector x, Vector y) HWY_ATTR { return x - y; }); break;
      case ScalarOp::divide: in_order([](Vector x, Vector y) HWY_ATTR { return x / y; }); break;
      case ScalarOp::min: in_order([](Vector x, Vector y) HWY_ATTR { return minimum(x, y); }); break;
      default: in_order([](Vector x, Vector y) HWY_ATTR { return maximum(x, y); }); break;
    }
    // clang-format on
  }
  HEADRACE_UNROLL
  for (int i = 0; i < Vectors; ++i) access.store(values[i], output + first + i * lanes);
}

HWY_FLATTEN void run_chain(LoopInput start, const ChainLink* links, Index link_count, void* output,
                           Index count) {
  const ChainLink* const end = links + link_count;
  auto* const to = static_cast<float*>(output);
  Index first = 0;
  if (lanes > 1 && std::none_of(links, end, is_transcendental)) {
    for (; first + 2 * chain_vectors * lanes <= count; first += 2 * chain_vectors * lanes)
      run_links<2 * chain_vectors>(start, links, end, first, Whole{}, to);
  }
  for (; first + chain_vectors * lanes <= count; first += chain_vectors * lanes)
    run_links<chain_vectors>(start, links, end, first, Whole{}, to);
  for (; first < count; first += lanes)
    run_links<1>(start, links, end, first, Part{count - first < lanes ? count - first : lanes}, to);
}

const ChainRoutines* table() {
  static constexpr ChainRoutines routines{.has_link = has_link, .run = run_chain};
  return &routines;
}

}  // namespace
}  // namespace headrace::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::kernels::cpu {

HWY_EXPORT(table);
const ChainRoutines& chain_routines() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace headrace::kernels::cpu
#endif
