#pragma once

// Runs problems on the device under test.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/cpu/kernel_run.hpp"
#include "kernels/gpu/kernel.hpp"
#include "kernels/harness.hpp"
#include "support/test_device.hpp"

namespace headrace::kernels::test {

using headrace::test::on_cpu;
using Operands = std::vector<const Array*>;

/// Calls `body` with each target chosen in turn, and passes its name. On the CPU those are the
/// machine's instruction sets. On a GPU they are the device taken as narrow and as wide, which
/// leads to different tiles of the portable kernel.
void for_each_target(const std::function<void(const char* name)>& body);

/// On the CPU alone: each target with the processor's further instructions, and without them.
void for_each_instruction_set(const std::function<void()>& body);

/// While it lives, a GPU's targets are instead the candidates whose names hold `part`. It fails the
/// test if none of them ran, unless the device has no library or tensor cores for them.
class Candidates {
 public:
  explicit Candidates(std::string_view part = {});
  Candidates(const Candidates&) = delete;
  Candidates& operator=(const Candidates&) = delete;
  ~Candidates();
};

/// While it lives, a GPU's target has this precision.
class AskedPrecision {
 public:
  explicit AskedPrecision(Precision precision);
  AskedPrecision(const AskedPrecision&) = delete;
  AskedPrecision& operator=(const AskedPrecision&) = delete;
  ~AskedPrecision();
};

/// Whether the device is Oclgrind, which takes seconds over what others do in a millisecond.
bool interpreted();

/// The current target, if the device under test is a GPU.
std::optional<gpu::EmitTarget> gpu_target();

inline bool has_doubles() { return !gpu_target() || gpu_target()->doubles; }
/// Whether the GPU under test lacks f64 and an operand has it. The CPU then runs it, as in a graph.
bool falls_to_the_cpu(const Operands& operands);
/// Whether the device under test may take subnormal numbers for zero.
inline bool flushes_subnormals() { return headrace::test::test_device().starts_with("metal"); }

/// The type that a test's weights are stored in, and whether its factors may be rounded.
struct Factors {
  DType weights = DType::f32;
  bool rounded = false;
};

/// The CPU's `panels`, or else `plain`.
constexpr WeightFormat matrix_format(bool packed, DType storage = DType::f32) {
  return {storage, packed ? WeightFormat::Layout::panels : WeightFormat::Layout::plain};
}

/// How many tiles the last launch on the CPU came to. A resumable tile counts for each turn.
inline std::size_t tiles_launched = 0;

/// Each phase's tiles run in a shuffled order.
void launch(const cpu::TiledKernel& kernel, const Operands& operands, Index first_offset);
std::string launch(const gpu::EmittedKernel* kernel, const Operands& operands, Index first_offset);

/// Gives the algorithm's name, and throws if an operand's guard bytes changed. `first_offset` moves
/// the start of the first operand, in bytes, as negative strides need.
template <class Problem>
std::string launch(const Problem& problem, std::size_t workers, const Operands& operands,
                   Index first_offset = 0) {
  if (const auto target = gpu_target()) {
    gpu::KernelPointer emitted;
    if constexpr (requires { gpu::make_kernel(problem, *target); })
      emitted = gpu::make_kernel(problem, *target);
    if (emitted || !falls_to_the_cpu(operands))
      return launch(emitted.get(), operands, first_offset);
  }
  const cpu::KernelPointer kernel = cpu::make_kernel(problem, workers);
  launch(*kernel, operands, first_offset);
  return std::string(kernel->name());
}

}  // namespace headrace::kernels::test

/// Repeats a test's body on each target, and names that in failures.
#define TEST_ON_EACH_TARGET(suite, name)                                \
  void suite##name();                                                   \
  TEST(suite, name) {                                                   \
    ::headrace::kernels::test::for_each_target([](const char* target) { \
      SCOPED_TRACE(target);                                             \
      suite##name();                                                    \
    });                                                                 \
  }                                                                     \
  void suite##name()
