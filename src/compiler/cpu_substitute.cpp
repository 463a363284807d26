#include "compiler/cpu_substitute.hpp"

#include "base/fail.hpp"
#include "kernels/filter_packing.hpp"

namespace headrace::compiler {
namespace {

// Weights stay in the GPU's format between launches, whichever device runs each.

CpuSubstitute substitute_for(const kernels::MatmulProblem& problem, std::size_t workers) {
  CpuSubstitute substitute{kernels::cpu::make_kernel(problem, workers)};
  if (!is_half(problem.format.storage)) return substitute;
  const kernels::Index count = problem.k * problem.n;
  const auto widening =
      kernels::ElementwiseProblem::dense_copy(count, problem.format.storage, DType::f32);
  substitute.conversions.push_back(
      {kernels::cpu::make_kernel(widening, workers), count * sizeof(float)});
  return substitute;
}

CpuSubstitute substitute_for(const kernels::FilterProblem& problem, std::size_t workers) {
  return {kernels::cpu::make_kernel(kernels::gpu_filter_packing(problem), workers)};
}

CpuSubstitute substitute_for(const kernels::ConvolutionProblem& problem, std::size_t workers) {
  kernels::ConvolutionProblem own = problem;
  own.filter.format = kernels::cpu::choose_format(own.filter, {.plain_sums = true});
  CpuSubstitute substitute{kernels::cpu::make_kernel(own, workers)};
  const kernels::Index count = kernels::weight_count(own.filter);
  if (count == 0) return substitute;

  kernels::ElementwiseProblem unpacking = kernels::gpu_filter_packing(problem.filter);
  std::swap(unpacking.inputs[0].strides, unpacking.output_strides);
  if (!unpacking.instructions.empty())
    std::swap(unpacking.inputs[0].dtype, unpacking.instructions[0].dtype);
  substitute.conversions.push_back(
      {kernels::cpu::make_kernel(unpacking, workers), count * size_of(own.filter.dtype)});
  substitute.conversions.push_back(
      {kernels::cpu::make_kernel(own.filter, workers), kernels::cpu::packed_bytes(own.filter)});
  return substitute;
}

// A substitute works on copies of its operands, and a plan does not know how large a cache is.
CpuSubstitute substitute_for(const kernels::CachedAttentionProblem& /*problem*/,
                             std::size_t /*workers*/) {
  fail(ErrorCode::unsupported, "the device cannot run the kernel for attention over a KV cache");
}

// The others read and write the same bytes on every device.
template <class Problem>
CpuSubstitute substitute_for(const Problem& problem, std::size_t workers) {
  return {kernels::cpu::make_kernel(problem, workers)};
}

template <class Problem>
bool has_mirrors(const Problem& problem) {
  if constexpr (requires { problem.mirrors; }) {
    return is_half(problem.mirrors.inputs) || is_half(problem.mirrors.result);
  } else {
    return false;
  }
}

}  // namespace

CpuSubstitute make_substitute(const GpuKernel& kernel) {
  return std::visit(
      [&](const auto& each) {
        // The launches around this one rely on its mirrors, which no CPU kernel reads or writes.
        if (has_mirrors(each)) {
          fail(ErrorCode::unsupported,
               "the device cannot run the kernel \"{}\", and the CPU cannot take its 16-bit "
               "operands",
               kernel.emitted->name);
        }
        return substitute_for(each, kernel.host_workers);
      },
      kernel.problem);
}

}  // namespace headrace::compiler
