#include "compiler/passes/gpu_weights.hpp"

#include <algorithm>
#include <cmath>

#include "base/floats.hpp"
#include "compiler/lower/lower.hpp"
#include "compiler/passes/match.hpp"
#include "kernels/filter_packing.hpp"
#include "kernels/gpu/gemm_contest.hpp"

namespace headrace::compiler {
namespace {

bool goes_to_tensor_cores(const ir::Node& node, const WeightForm& form, Index k, Index n) {
  return form.tensor_cores && kernels::gpu::has_contest(k, n) &&
         (is_half(declared_type(node)) || form.precision != Precision::full);
}

// Folding may have scaled a weight out of the range of f16. Where all those of one output are
// subnormal, they keep fewer digits than TF32 would.
bool fits_f16(std::span<const float> weights, Index outputs, bool outputs_first) {
  const auto count = static_cast<std::size_t>(outputs), terms = weights.size() / count;
  std::vector<float> largest(count);
  for (std::size_t outer = 0, place = 0; place < weights.size(); ++outer) {
    for (std::size_t inner = 0; inner < (outputs_first ? terms : count); ++inner, ++place) {
      float& top = largest[outputs_first ? outer : inner];
      top = std::max(top, std::abs(weights[place]));
    }
  }
  return std::ranges::all_of(
      largest, [](float top) { return top == 0 || (top >= 0x1p-14F && top <= 65504); });
}

DType storage_of(const ir::Node& node, const ir::Node& weights, Index outputs) {
  if (declared_type(node) == DType::bf16) return DType::bf16;
  return fits_f16(floats_of(weights), outputs, node.is<ir::Convolution>()) ? DType::f16
                                                                           : DType::f32;
}

}  // namespace

DType declared_type(const ir::Node& product) {
  const auto* matmul = product.as<ir::Matmul>();
  return matmul != nullptr ? matmul->declared : product.as<ir::Convolution>()->declared;
}

// Off tensor cores a matrix is multiplied as it lies. f64 filters may have to go to the CPU.
bool gpu_packs(const ir::Node& node, const ir::Node& weights, const WeightForm& form) {
  if (node.is<ir::Convolution>()) return weights.type.dtype != DType::f64;
  return node.is<ir::Matmul>() &&
         goes_to_tensor_cores(node, form, weights.type.sizes[0], weights.type.sizes[1]);
}

ir::Packed pack_for_gpu(const ir::Program& program, const ir::Node& node, const WeightForm& form,
                        bool last_use, Packer& packer) {
  const ir::Node& weights = program[node.operands[1]];
  const bool narrows = is_half(declared_type(node)) || form.precision == Precision::f16;
  DType stored = DType::f32;
  kernels::ElementwiseProblem packing;
  if (node.is<ir::Matmul>()) {
    const Index k = weights.type.sizes[0], n = weights.type.sizes[1];
    if (narrows) stored = storage_of(node, weights, n);
    packing = {{n, k}, {{DType::f32, {1, n}}}, {}, {k, 1}};
    if (stored != DType::f32) packing.instructions = {{ScalarOp::cast, stored}};
  } else {
    kernels::FilterProblem filter = filter_problem(program, node);
    const Index outputs = filter.output_channels;
    if (narrows && kernels::is_product_on_gpu(filter) &&
        goes_to_tensor_cores(node, form, weights.type.element_count() / outputs,
                             outputs / filter.groups)) {
      stored = filter.factors.weights = storage_of(node, weights, outputs);
    }
    packing = kernels::gpu_filter_packing(filter);
  }
  return {
      .data = packer.add(kernels::cpu::make_kernel(packing, 1), weights.as<ir::Constant>()->data,
                         weights.type.element_count() * size_of(stored), last_use),
      .stored = stored};
}

}  // namespace headrace::compiler
