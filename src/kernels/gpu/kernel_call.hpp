#pragma once

#include <fmt/format.h>

#include <bit>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/arithmetic.hpp"
#include "kernels/gpu/kernel.hpp"
#include "kernels/loop_nest.hpp"

namespace headrace::kernels::gpu {

/// Builds a step. Each parameter is added together with its argument, so the two cannot disagree.
/// The scalars travel as one struct, and the body sees each as a local variable of its name.
///
/// The code may use the macros of dialect.cpp, and `idx`: a signed type that holds every size,
/// position and offset of the problem.
class KernelCall {
 public:
  /// `reach` bounds all those, and decides whether `idx` has 32 or 64 bits.
  KernelCall(const EmitTarget& target, std::string name, Index reach);

  const Dialect& dialect() const { return dialect_; }

  KernelCall& rename(std::string name);
  /// Makes `GROUP_SIZE` a smaller power of two, from 32.
  KernelCall& threads(Index count);
  /// Limits the kernel's registers, so that a multiprocessor can hold this many of its groups.
  KernelCall& resident(int groups);
  /// Keeps loads on their side of a barrier. ptxas moves those of memory that it knows to be
  /// constant down to their first use, and so undoes a prefetch.
  KernelCall& prefetches();
  /// Adds code ahead of the kernel.
  KernelCall& declare(std::string_view code);
  /// The same, unless that very code is there already.
  KernelCall& declare_once(std::string_view code);
  template <class Value>
  KernelCall& define(std::string_view macro, const Value& value) {
    return declare(fmt::format("#define {} {}\n", macro, value));
  }

  KernelCall& input(std::string_view name, std::string_view type, Operand operand);
  /// The kernel may read it too.
  KernelCall& output(std::string_view name, std::string_view type, Operand operand);
  /// Also adds the `int` has_NAME. An absent operand must not be read.
  KernelCall& optional_input(std::string_view name, std::string_view type, Operand operand);
  /// Adds the macro `FAIL(index, length)`, which writes the run's `Failure`.
  KernelCall& failure();

  KernelCall& index(std::string_view name, Index value);
  /// As `index`, and `DIVIDE(position, name)` then divides by it in two instructions.
  KernelCall& divisor(std::string_view name, Index value);
  KernelCall& integer(std::string_view name, int value);
  /// As an f32 or an f64.
  KernelCall& number(std::string_view name, double value, DType dtype = DType::f32);

  /// Adds the nest's first `rank` axes as parameters, and a macro `LOCATE(position)` that declares
  /// `at_0`, `at_1`...: each operand's offset at that row-major position in those axes. A second
  /// nest needs a `prefix` for all those names.
  KernelCall& locate(const LoopNest& nest, std::size_t rank, std::string_view prefix = {});

  /// Whether every device takes this many arguments.
  bool fits() const;
  Step finish(std::string_view body, Index groups) const;
  /// For a body that starts with `EACH(position)`, which gives one of `count` to each thread.
  Step finish_each(std::string_view body, Index count);

 private:
  struct Scalar {
    std::string_view type;
    std::string name;
    std::size_t size = 0;  // 4 or 8.
    std::uint64_t bits = 0;
    std::optional<LaunchScalar> late = {};
  };

  void buffer(std::string_view name, std::string_view type, Operand operand, Access access);
  std::size_t scalar_bytes() const;

  const Dialect& dialect_;
  std::string name_;
  const bool wide_;
  Index threads_ = group_size;
  std::string declarations_, parameters_, bindings_;
  std::vector<BufferArgument> buffers_;
  std::vector<Scalar> scalars_;
};

/// The largest count or offset in a walk of the nest.
Index reach_of(const LoopNest& nest);

/// The least power of two that is at least `count`. It also stands for a size in a tuning key, so
/// that a model with open sizes is tuned for few of them.
inline Index power_of_two(Index count) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

/// The exponent of that, for a positive `count`.
constexpr int bits_to_count(Index count) {
  return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
}

/// Adds `bytes` to a workspace of `total` bytes, aligned as the whole is, and gives their place.
inline Operand reserve_workspace(std::size_t& total, std::size_t bytes) {
  const auto offset = static_cast<std::size_t>(round_up(static_cast<Index>(total), 256));
  total = offset + bytes;
  return {Operand::workspace, offset};
}

inline bool supports(const EmitTarget& target, DType dtype) {
  return dtype != DType::f64 || target.doubles;
}

inline KernelPointer single_step(std::string_view name, Step step) {
  return std::make_unique<EmittedKernel>(EmittedKernel{.name = name, .steps = {std::move(step)}});
}

}  // namespace headrace::kernels::gpu
