#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "base/resumable.hpp"
#include "kernels/problems.hpp"

namespace headrace::kernels::cpu {

/// One problem, cut into tiles of about 100 microseconds or less. A kernel is immutable and owns no
/// memory that a launch writes, so any number of launches may share it. Making one is cheap.
class TiledKernel {
 public:
  virtual ~TiledKernel() = default;

  /// The algorithm, for plans and profiles: "gemm", "winograd convolution".
  virtual std::string_view name() const = 0;

  /// Whether the output may lie exactly over an elementwise input or a residual.
  virtual bool works_in_place() const { return false; }

  /// Phases run in order, and the tiles of one phase in any order, on any threads.
  virtual std::size_t phase_count() const { return 1; }
  /// There is at least 1.
  virtual std::size_t tile_count(std::size_t phase) const = 0;

  /// Memory that the phases of one launch share. If this is not 0, the launch passes that many
  /// uninitialised bytes, aligned to 64, in the problem's `workspace` slot.
  virtual std::size_t workspace_bytes() const { return 0; }

  /// Whether the phase's work depends on its operands' values. It then runs in rounds, which
  /// `begin_round` lays out in the workspace, until that gives no tiles.
  virtual bool repeats(std::size_t /*phase*/) const { return false; }
  virtual std::size_t begin_round(std::size_t /*phase*/, std::size_t /*round*/,
                                  void* const* /*operands*/) const {
    return 0;
  }

  /// Whether the tiles of a phase may be long. They then come from `start_tile` instead of
  /// `run_tile`. `KernelRun` runs both kinds.
  virtual bool is_resumable(std::size_t /*phase*/) const { return false; }
  virtual void run_tile(std::size_t /*phase*/, std::size_t /*tile*/,
                        void* const* /*operands*/) const {}
  virtual Resumable start_tile(std::size_t /*phase*/, std::size_t /*tile*/,
                               void* const* /*operands*/) const {
    return {};
  }
};

using KernelPointer = std::unique_ptr<const TiledKernel>;

// Each picks the best instruction set of this machine. `workers` is how many tiles can run at once.
KernelPointer make_kernel(const ElementwiseProblem& problem, std::size_t workers);
KernelPointer make_kernel(const ReduceProblem& problem, std::size_t workers);
KernelPointer make_kernel(const SoftmaxProblem& problem, std::size_t workers);
KernelPointer make_kernel(const LayerNormProblem& problem, std::size_t workers);
KernelPointer make_kernel(const PackMatrixProblem& problem, std::size_t workers);
KernelPointer make_kernel(const MatmulProblem& problem, std::size_t workers);
KernelPointer make_kernel(const PackBlocksProblem& problem, std::size_t workers);
KernelPointer make_kernel(const WidenBlocksProblem& problem, std::size_t workers);
KernelPointer make_kernel(const BlockRowsProblem& problem, std::size_t workers);
KernelPointer make_kernel(const FitRangeProblem& problem, std::size_t workers);
KernelPointer make_kernel(const LookupProblem& problem, std::size_t workers);
KernelPointer make_kernel(const FilterProblem& problem, std::size_t workers);
KernelPointer make_kernel(const ConvolutionProblem& problem, std::size_t workers);
KernelPointer make_kernel(const ConvolutionChainProblem& problem, std::size_t workers);
KernelPointer make_kernel(const PoolProblem& problem, std::size_t workers);
KernelPointer make_kernel(const ResampleProblem& problem, std::size_t workers);
KernelPointer make_kernel(const SampleProblem& problem, std::size_t workers);
KernelPointer make_kernel(const PoolIndicesProblem& problem, std::size_t workers);
KernelPointer make_kernel(const FoldProblem& problem, std::size_t workers);
KernelPointer make_kernel(const AttentionProblem& problem, std::size_t workers);
KernelPointer make_kernel(const CachedAttentionProblem& problem, std::size_t workers);
KernelPointer make_kernel(const RotationProblem& problem, std::size_t workers);
KernelPointer make_kernel(const RecurrenceProblem& problem, std::size_t workers);
KernelPointer make_kernel(const GatherProblem& problem, std::size_t workers);
KernelPointer make_kernel(const ScatterProblem& problem, std::size_t workers);
KernelPointer make_kernel(const ScanProblem& problem, std::size_t workers);
KernelPointer make_kernel(const FourierProblem& problem, std::size_t workers);
KernelPointer make_kernel(const SortProblem& problem, std::size_t workers);
KernelPointer make_kernel(const CallProblem& problem, std::size_t workers);
KernelPointer make_kernel(const TokenChoiceProblem& problem, std::size_t workers);
KernelPointer make_kernel(const IotaProblem& problem, std::size_t workers);
KernelPointer make_kernel(const NonZeroProblem& problem, std::size_t workers);

/// Whether the chain can run as one kernel, and is then faster than its stages one by one.
bool gains_from_chaining(const ConvolutionChainProblem& problem, std::size_t workers);

/// The 32-bit lanes of the vectors that kernels are made for.
Index vector_lanes();

/// What is known of the launches that will read some filters.
struct FilterUse {
  /// Output pixels in a typical launch, over the whole batch, or 0 if unknown. It limits nothing.
  Index expected_pixels = 0;
  /// Asks for plain sums of products, which keep whole numbers whole, and cannot fall below 0 if
  /// no term does. Their formats are also the cheapest to make.
  bool plain_sums = false;
  bool allows_bf16 = false;    ///< Whether both factors may be rounded to bf16, if that is faster.
  bool allows_planes = false;  ///< Whether the output may have its channels first.
};

/// The format, and so the algorithm, that suits the filters.
WeightFormat choose_format(const FilterProblem& problem, const FilterUse& use);
WeightFormat choose_format(const PackMatrixProblem& problem, bool allows_bf16);

/// The size of a packed operand, which must be aligned to 64 bytes.
std::size_t packed_bytes(const PackMatrixProblem& problem);
std::size_t packed_bytes(const PackBlocksProblem& problem);
std::size_t packed_bytes(const FilterProblem& problem);

}  // namespace headrace::kernels::cpu
