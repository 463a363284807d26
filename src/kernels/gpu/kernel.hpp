#pragma once

// The GPU emitter: each problem as launches of kernels, which are written once and spelled as CUDA
// C++, OpenCL C or MSL. Sizes and strides are arguments, so new ones mostly need no new code.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "driver/graph_needs.hpp"
#include "driver/library_kernel.hpp"
#include "kernels/gpu/dialect.hpp"
#include "kernels/problems.hpp"

namespace headrace::kernels::gpu {

inline constexpr Index group_size = driver::graph_group_size;

/// Metal's limit, which is the lowest. A kernel has one for each buffer, and one for all its
/// scalars.
inline constexpr std::size_t max_arguments = 31;
/// The least that OpenCL promises.
inline constexpr std::size_t max_argument_bytes = 1024;

/// What the emitter needs to know of a device.
struct EmitTarget {
  const Dialect* dialect = &cuda_dialect;
  bool doubles = true;
  Index compute_units = 1;
  std::size_t library_workspace = 0;  ///< 0 if the device's vendor has no library of GEMMs.
  Precision precision = Precision::full;
  std::size_t shared_bytes = driver::graph_shared_bytes;  ///< The most for a candidate's group.
  bool tensor_cores = false;                              ///< Those of sm_80 and later.
  std::size_t dynamic_shared_bytes = 0;  ///< The most that such a device gives a group on request.
  bool processor = false;  ///< As `Device::is_processor`. Only OpenCL has such devices.
};

/// One kernel's code. There is one object for each text, and it lives as long as the process.
struct Source {
  std::string name;
  std::string text;  ///< To follow what `spell` puts in front.
};

/// Where in the memory of a launch something lies.
struct Operand {
  /// These two stand for the kernel's workspace, and for the run's `Failure`.
  static constexpr int workspace = -1, failure = -2;

  int position = 0;  ///< That of one of the problem's slots.
  std::size_t offset = 0;
};

struct BufferArgument {
  Operand operand;
  Access access = Access::in;
};

/// A member of a kernel's struct of scalars whose value is known only when it is launched.
struct LaunchScalar {
  enum class Kind : std::uint8_t {
    offset,         ///< A `u64`: where the buffer's operand starts in its allocation, in bytes.
    presence,       ///< An `int`: whether the buffer's optional operand is there.
    launch_number,  ///< An `int`, for `Failure::launch`.
  };

  Kind kind{};
  std::size_t buffer = 0;    ///< Among the step's.
  std::size_t position = 0;  ///< In the struct, in bytes.
};

/// One launch of one generated kernel.
struct Step {
  const Source* source = nullptr;
  std::uint32_t groups = 0;
  std::vector<BufferArgument> buffers;
  std::vector<std::byte> scalars;  ///< The struct, with zeros for the `launch_scalars`.
  std::vector<LaunchScalar> launch_scalars;
  std::uint32_t threads = group_size;  ///< In each group. Only a candidate has fewer.
  std::size_t shared_bytes = 0;        ///< Beyond the arrays whose size is in the code.
};

/// A GEMM or a convolution by the vendor's library.
struct LibraryCall {
  std::variant<driver::GemmShape, driver::ConvolutionShape> shape;
  Operand a{GemmSlots::input}, b{GemmSlots::weights}, bias{GemmSlots::bias};
  Operand addend{GemmSlots::residual}, result{GemmSlots::output}, workspace{Operand::workspace};
  std::size_t steps_before = 0;
};

/// The launches of one way to a result.
struct Method {
  std::vector<Step> steps;
  std::optional<LibraryCall> library = {};
};

/// Another way to the result of a kernel's own steps. It takes only operands that start on
/// multiples of 16 bytes.
struct Candidate {
  std::string name;
  std::function<Method()> emit;  ///< Most are never asked for their code.
  /// Whether it is plain C, which the tests have run on every driver. The others use a library or
  /// tensor cores, and are never used unchecked.
  bool plain = true;
  bool rounds_sums = false;  ///< Whether it may be inexact even where no factor needs rounding.
};

/// The operands that a trial of candidates treats apart, when it makes up their data.
struct TrialSlots {
  Slot output;
  std::optional<Slot> weights = {};  ///< The second factor in the sums of products.
  std::optional<Slot> bias = {}, addend = {};
};
inline constexpr TrialSlots gemm_trial_slots{GemmSlots::output, GemmSlots::weights, GemmSlots::bias,
                                             GemmSlots::residual};

/// The candidates for an f32 problem, the likeliest to be fastest first.
struct TuningSpace {
  std::string key;  ///< Problems with one key have the same candidates, and share a choice.
  std::vector<Candidate> candidates;
  TrialSlots slots = {};
  DType weights_type = DType::f32;  ///< The other operands are f32.
  Epilogue epilogue = {};
  Index columns = 1;  ///< Of the result.
  Index terms = 1;    ///< In each sum of products.
  /// They give the code that candidates would have for other sizes.
  std::vector<std::function<Method()>> siblings = {};
  Mirrors mirrors = {};
};

/// The `Mirrors` that a kernel's problem could be given.
struct MirrorOffer {
  int inputs = 0;  ///< How many of its first operands it would rather read as mirrors, all or none.
  DType type = DType::f32;
  std::size_t input_bytes = 0;      ///< Of those, in f32.
  std::optional<Slot> output = {};  ///< Present if it can write a mirror of either type.
};

/// A kernel cannot throw, so the first one of a run to meet a bad index writes this. It starts as
/// 0.
struct Failure {
  std::int32_t launch = 0;  ///< From 1.
  std::int64_t index = 0, length = 0;
};

struct EmittedKernel {
  std::string_view name;  ///< The algorithm, for plans and profiles.
  std::vector<Step> steps;
  std::size_t workspace_bytes = 0;  ///< Uninitialised, and aligned to 256.
  bool can_fail = false;
  TuningSpace tuning = {};
  /// The code that `steps` would have for other sizes.
  std::vector<const Source*> siblings = {};
  /// Each does the work of the only step with fewer registers than the one before it.
  std::vector<Step> lighter = {};
  MirrorOffer mirrors = {};
};

using KernelPointer = std::unique_ptr<const EmittedKernel>;

// Each gives null if the target lacks the problem's type, or it has too many operands and axes.
KernelPointer make_kernel(const ElementwiseProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const ReduceProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const SoftmaxProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const LayerNormProblem& problem, const EmitTarget& target);
/// The strides say how the matrices lie, so the layout is never `panels`.
KernelPointer make_kernel(const MatmulProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const WidenBlocksProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const BlockRowsProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const FilterProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const ConvolutionProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const PoolProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const AttentionProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const CachedAttentionProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const GatherProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const ScatterProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const ScanProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const SortProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const TokenChoiceProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const IotaProblem& problem, const EmitTarget& target);
KernelPointer make_kernel(const NonZeroProblem& problem, const EmitTarget& target);

}  // namespace headrace::kernels::gpu
