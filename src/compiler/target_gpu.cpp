// A GPU whose kernels come from the emitter. The CPU runs the launches that it has none for.

#include <algorithm>

#include "base/floats.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/match.hpp"
#include "compiler/passes/packing.hpp"
#include "compiler/target.hpp"
#include "kernels/filter_packing.hpp"
#include "kernels/gpu/gemm_tuning.hpp"

namespace headrace::compiler {
namespace {

// The emitter has no kernels for these. Any other problem must have a `gpu::make_kernel`.
template <class Problem>
concept OnlyForCpu = std::same_as<Problem, kernels::PackMatrixProblem> ||
                     std::same_as<Problem, kernels::PackBlocksProblem> ||
                     std::same_as<Problem, kernels::FitRangeProblem> ||
                     std::same_as<Problem, kernels::FourierProblem> ||
                     std::same_as<Problem, kernels::RotationProblem> ||
                     std::same_as<Problem, kernels::LookupProblem> ||
                     std::same_as<Problem, kernels::ConvolutionChainProblem> ||
                     std::same_as<Problem, kernels::ResampleProblem> ||
                     std::same_as<Problem, kernels::SampleProblem> ||
                     std::same_as<Problem, kernels::PoolIndicesProblem> ||
                     std::same_as<Problem, kernels::FoldProblem> ||
                     std::same_as<Problem, kernels::RecurrenceProblem> ||
                     std::same_as<Problem, kernels::CallProblem>;

// Where all the weights of one output are subnormal in f16, they keep fewer digits than TF32 would.
bool fits_f16(const ir::Node& weights) {
  return std::ranges::all_of(largest_weights(weights), [](float top) {
    return top == 0 || (top >= 0x1p-14F && top <= 65504);
  });
}

std::string_view cache_key_of(const kernels::gpu::EmitTarget& device) {
  if (device.tensor_cores) return "gpu with tensor cores";
  return device.processor ? "processor as a gpu" : "gpu";
}

class GpuTarget final : public Target {
 public:
  GpuTarget(const kernels::gpu::EmitTarget& device, std::size_t host_workers)
      : Target({.family = family_of(DeviceKind::cuda),
                .cache_key = cache_key_of(device),
                .alignment = 256,         // What cuBLASLt wants of its workspace.
                .most_fused_inputs = 16,  // Each takes some of a kernel's few arguments.
                .dequantizes_in_runs = true,
                // By a count of instructions, more rows take longer than widening the weights.
                .most_block_rows = 32,
                .has_flash_attention = device.tensor_cores}),
        device_(device),
        host_workers_(host_workers) {}

  bool has_kernel(const ir::Node& node) const override {
    if (const auto* scan = node.as<ir::Scan>()) return !scan->multiplies;
    if (node.is<ir::Fourier>() || node.is<ir::Rotation>()) return false;
    return !node.is<ir::Recurrence>() && !node.is<ir::IntegerProduct>();
  }

  // Off tensor cores an f32 matrix is multiplied as it lies. So is any on a processor, whose fast
  // kernel reads only f32. f64 filters may have to go to the CPU.
  std::optional<DType> packed_type(const ir::Program& program, const ir::Node& user,
                                   ir::ValueId id) const override {
    const ir::Type& weights = program[id].type;
    if (user.is<ir::Matmul>()) {
      if (goes_to_tensor_cores(user, weights.sizes[0], weights.sizes[1]))
        return tensor_core_type(user);
      if (!is_half(weights.dtype) || device_.processor) return std::nullopt;
      return weights.dtype;
    }
    if (!user.is<ir::Convolution>() || weights.dtype == DType::f64) return std::nullopt;
    const kernels::FilterProblem filters = filter_problem(program, user);
    const Index outputs = filters.output_channels;
    if (kernels::gpu_filter_layout(filters) != WeightFormat::Layout::outputs_first)
      return DType::f32;
    const bool narrows =
        goes_to_tensor_cores(user, weights.element_count() / outputs, outputs / filters.groups);
    return narrows ? tensor_core_type(user) : weights.dtype;
  }

  ir::Packed pack(const ir::Program& program, const ir::Node& user, ir::ValueId id, bool last_use,
                  Packer& packer) const override {
    const ir::Node& weights = program[id];
    const bool is_matrix = user.is<ir::Matmul>();
    WeightFormat format{*packed_type(program, user, id), WeightFormat::Layout::outputs_first};
    const DType given = weights.type.dtype;
    if (format.storage == DType::f16 && given != DType::f16 && !fits_f16(weights))
      format.storage = DType::f32;
    kernels::ElementwiseProblem packing;
    if (is_matrix) {
      const Index k = weights.type.sizes[0], n = weights.type.sizes[1];
      packing = {{n, k}, {{given, {1, n}}}, {}, {k, 1}};
      if (format.storage != given) packing.instructions = {{ScalarOp::cast, format.storage}};
    } else {
      kernels::FilterProblem filters = filter_problem(program, user);
      format.layout = kernels::gpu_filter_layout(filters);
      filters.format = format;
      packing = kernels::gpu_filter_packing(filters);
    }
    return {packer.add(kernels::cpu::make_kernel(packing, 1), weights.as<ir::Constant>()->data,
                       weights.type.element_count() * size_of(format.storage), last_use),
            format};
  }

  WeightFormat quick_format(const kernels::FilterProblem& filters) const override {
    if (!supports(device_, filters.dtype))
      return kernels::cpu::choose_format(filters, {.plain_sums = true});
    return {filters.dtype, kernels::gpu_filter_layout(filters)};
  }

  std::size_t packed_bytes(const kernels::FilterProblem& filters) const override {
    if (!supports(device_, filters.dtype)) return kernels::cpu::packed_bytes(filters);
    return kernels::weight_count(filters) * size_of(filters.format.storage);
  }

  bool gains_from_chaining(const kernels::ConvolutionChainProblem& /*chain*/) const override {
    return false;
  }
  bool works_in_place(const LaunchKernel& /*kernel*/) const override { return false; }

  LaunchKernel make_kernel(kernels::Problem&& problem) const override {
    const auto emit = [this]<class Each>(const Each& each) -> kernels::gpu::KernelPointer {
      if constexpr (OnlyForCpu<Each>) {
        return nullptr;
      } else {
        return kernels::gpu::make_kernel(each, device_);
      }
    };
    if (kernels::gpu::KernelPointer emitted = std::visit(emit, problem))
      return LaunchKernel(GpuKernel{std::move(emitted), std::move(problem), host_workers_});
    return cpu_target(host_workers_)->make_kernel(std::move(problem));
  }

 private:
  bool goes_to_tensor_cores(const ir::Node& node, Index k, Index n) const {
    return device_.tensor_cores && kernels::gpu::has_candidates(k, n) &&
           (is_half(declared_type(node)) || device_.precision != Precision::full);
  }

  DType tensor_core_type(const ir::Node& node) const {
    if (is_half(declared_type(node))) return declared_type(node);
    return device_.precision == Precision::f16 ? DType::f16 : DType::f32;
  }

  const kernels::gpu::EmitTarget device_;
  const std::size_t host_workers_;
};

}  // namespace

std::shared_ptr<const Target> gpu_target(const kernels::gpu::EmitTarget& device,
                                         std::size_t host_workers) {
  return std::make_shared<GpuTarget>(device, host_workers);
}

}  // namespace headrace::compiler
