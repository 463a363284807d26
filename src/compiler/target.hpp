#pragma once

#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <string_view>

#include "compiler/launch.hpp"

namespace headrace::compiler {

class Packer;

/// Answers for a device whatever the compiler must know of it: which operators it has kernels for,
/// how it wants weights packed, what it can fuse, and how a problem becomes a kernel. It is
/// immutable.
class Target {
 public:
  struct Traits {
    /// "the CPU" or "a GPU". A program prepared for one target runs on any other of its family.
    std::string_view family;
    /// Targets with one key, and one precision, prepare a program alike.
    std::string_view cache_key;
    std::size_t alignment = 1;  ///< Of each block of an arena.
    /// The values that one fused elementwise launch may read.
    int most_fused_inputs = std::numeric_limits<int>::max();
    bool chains_convolutions = false;
    /// Whether it has kernels for the operators of graph/ops/images.hpp, and pools separably.
    bool has_image_kernels = false;
    /// Whether its f32 matmul always does plain multiply-adds, and so shows the device's peak.
    bool exact_matmul = false;
    /// Whether quantised weights that no kernel reads stay compact, and are widened in each run.
    bool dequantizes_in_runs = false;
    /// Whether the input of every block-quantised product is rounded to 8 bits.
    bool rounds_block_inputs = false;
    /// If not 0, block-quantised weights are not packed. A product of up to this many rows reads
    /// them as they lie, and any other widens them first.
    ir::Index most_block_rows = 0;
    /// In a convolution of bytes, a group with fewer output channels than this is no faster.
    ir::Index least_group_outputs = 1;
    /// Whether its attention masks causally, and shares keys and values among heads, by itself.
    bool has_flash_attention = false;
  };

  virtual ~Target() = default;

  const Traits& traits() const { return traits_; }

  /// Whether the node can stay as it is. If not, it must be decomposed into others.
  virtual bool has_kernel(const ir::Node& node) const = 0;

  /// For a matmul, a convolution or a recurrence whose weights are constant: the type that it would
  /// best store them in, or nothing if it reads them as they lie. The weights of an f32 matmul or
  /// convolution may be f16 or bf16. If those are not packed, each run widens them.
  virtual std::optional<DType> packed_type(const ir::Program& program, const ir::Node& user,
                                           ir::ValueId weights) const = 0;
  /// Gives the packer the work for weights that have a `packed_type`. `last_use` promises that the
  /// program will not read them again.
  virtual ir::Packed pack(const ir::Program& program, const ir::Node& user, ir::ValueId weights,
                          bool last_use, Packer& packer) const = 0;
  /// For filters that are not constant, and so are packed in every run: the cheapest to make.
  virtual WeightFormat quick_format(const kernels::FilterProblem& filters) const = 0;
  virtual std::size_t packed_bytes(const kernels::FilterProblem& filters) const = 0;

  /// Whether the stages are faster as one launch. It is asked only if `chains_convolutions`.
  virtual bool gains_from_chaining(const kernels::ConvolutionChainProblem& chain) const = 0;
  /// Whether the kernel's output may lie exactly over an elementwise input or a residual.
  virtual bool works_in_place(const LaunchKernel& kernel) const = 0;

  virtual LaunchKernel make_kernel(kernels::Problem&& problem) const = 0;

 protected:
  explicit Target(const Traits& traits) : traits_(traits) {}

 private:
  const Traits traits_;
};

/// The `Traits::family` of the targets for such a device.
constexpr std::string_view family_of(DeviceKind kind) {
  return kind == DeviceKind::cpu ? "the CPU" : "a GPU";
}

/// `workers` is how many tiles can run at once.
std::shared_ptr<const Target> cpu_target(std::size_t workers,
                                         Precision precision = Precision::full);
/// `host_workers` run the launches that the GPU has no kernel for.
std::shared_ptr<const Target> gpu_target(const kernels::gpu::EmitTarget& device,
                                         std::size_t host_workers);

}  // namespace headrace::compiler
