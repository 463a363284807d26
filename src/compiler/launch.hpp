#pragma once

// One step of a plan: a kernel, and where its operands lie.

#include <atomic>
#include <cstddef>
#include <memory>
#include <variant>
#include <vector>

#include "graph/program.hpp"
#include "headrace/executable.hpp"
#include "kernels/cpu/kernel.hpp"
#include "kernels/gpu/kernel.hpp"
#include "trace/span.hpp"

namespace headrace::compiler {

/// Where an operand of a launch lies, and what the launch does to it.
struct Place {
  enum class Kind : std::uint8_t { none, constant, input, output, arena };

  Kind kind = Kind::none;
  kernels::Role role = kernels::Role::read;
  std::size_t index = 0;   ///< Which constant, input or output.
  std::size_t offset = 0;  ///< In bytes.
  /// The block around it, beyond which the launch touches nothing.
  std::size_t block_offset = 0, block_bytes = 0;
  std::byte* constant = nullptr;  ///< A constant's address on the host, with the offset.
};

/// A kernel for a GPU. Only building it shows whether the device can run it, so its problem is kept
/// for `make_substitute`.
struct GpuKernel {
  kernels::gpu::KernelPointer emitted;
  kernels::Problem problem;
  std::size_t host_workers = 1;
};

/// The kernel of a launch. In a GPU's plan it is the CPU's where the GPU has none for the problem.
class LaunchKernel {
 public:
  explicit LaunchKernel(kernels::cpu::KernelPointer kernel) : kernel_(std::move(kernel)) {}
  explicit LaunchKernel(GpuKernel kernel)
      : kernel_(std::make_unique<const GpuKernel>(std::move(kernel))) {}

  bool runs_on_host() const { return std::holds_alternative<kernels::cpu::KernelPointer>(kernel_); }
  const kernels::cpu::TiledKernel& cpu() const {
    return *std::get<kernels::cpu::KernelPointer>(kernel_);
  }
  const GpuKernel& gpu() const { return *std::get<std::unique_ptr<const GpuKernel>>(kernel_); }

  std::size_t workspace_bytes() const {
    return runs_on_host() ? cpu().workspace_bytes() : gpu().emitted->workspace_bytes;
  }

 private:
  std::variant<kernels::cpu::KernelPointer, std::unique_ptr<const GpuKernel>> kernel_;
};

/// What a launch does beside its origin's operator. It becomes text only in a summary.
struct Fusion {
  Epilogue epilogue = {};
  bool requantizes = false, table = false;
  bool normalizes = false, gates = false;
  DType mirror = DType::f32;                    ///< As `Mirrors::result`.
  std::size_t more_steps = 0;                   ///< Elementwise nodes.
  std::vector<ir::OriginPointer> earlier = {};  ///< The convolutions before it in a chain.
};

/// A launch's `trace::Work` with a label, which is made when a monitor first asks: most plans are
/// never recorded. Any thread may call `get`.
class LabelledWork {
 public:
  LabelledWork() = default;
  LabelledWork(LabelledWork&& other) noexcept : work_(other.work_.exchange(nullptr)) {}
  ~LabelledWork() { delete work_.load(); }

  template <class Make>
  const trace::Work& get(const Make& make) const {
    const trace::Work* known = work_;
    if (known != nullptr) return *known;
    auto made = std::make_unique<const trace::Work>(make());
    return work_.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

 private:
  mutable std::atomic<const trace::Work*> work_ = nullptr;
};

struct Launch {
  LaunchKernel kernel;
  std::vector<Place> operands;  ///< By the position of their slots. A workspace comes last.
  ir::OriginPointer origin;
  std::string_view type;  ///< The origin's operator, or what was recognised around it.
  double flops = 0;       ///< Of a matmul or a convolution.
  trace::Work work;       ///< For the monitor, without a label.
  bool exact = false;     ///< As `trace::Label::exact`.
  Fusion fused;
  /// The nodes in it that a fusion passed over, and why.
  std::vector<std::pair<ir::OriginPointer, std::string_view>> unfused;
  LabelledWork labelled;
};

trace::LabelPointer label_of(const Launch& launch, std::string_view kernel,
                             bool falls_back = false);
/// `launch.work` with its label, for a launch of the CPU's plan.
const trace::Work& labelled_work(const Launch& launch);
PlanSummary::Launch summary_of(const Launch& launch, std::string_view kernel);

}  // namespace headrace::compiler
