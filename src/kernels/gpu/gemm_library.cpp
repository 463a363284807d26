// A GEMM by cuBLASLt or cuDNN, between steps of our own. The first rounds A if B has 16 bits
// and A has no mirror. The last applies an epilogue that the library cannot: its GELU is
// approximate, its ReLU drops NaN, and it writes no mirror.

#include <algorithm>

#include "kernels/gpu/gemm_tuning.hpp"

namespace headrace::kernels::gpu {
namespace {

// How many of the kernels that cuBLASLt proposes are tried. Its first need not be its fastest.
constexpr int library_suggestions = 4;

// A smaller GEMM ends sooner than the host can call the library.
bool suits_library(const Gemm& gemm) {
  const GemmSizes& sizes = gemm.sizes;
  const bool large = sizes.n * sizes.k >= Index{1} << 14 ||
                     1.0 * sizes.batch * sizes.m * sizes.n * sizes.k >= 0x1p27;
  const Index longest = std::max({sizes.batch, sizes.m, sizes.n, sizes.k});
  return gemm.target.library_workspace != 0 && large && longest < Index{1} << 31;
}

/// A call of the library, and what must be done around it.
class LibraryPlan {
 public:
  LibraryPlan(std::shared_ptr<const Gemm> gemm, const LibraryForm& form)
      : gemm_(std::move(gemm)), call_{form.shape}, dense_a_(form.dense_a) {
    call_.workspace = reserve_workspace(workspace_bytes_, gemm_->target.library_workspace);
    if (is_half(gemm_->mirrors.inputs)) {
      call_.a = {Mirrors::of(GemmSlots::input)};
    } else if (is_half(weights())) {
      call_.a = reserve_workspace(workspace_bytes_, 2 * dense_a_);
      call_.steps_before = 1;
    }
    std::visit([this](auto& shape) { complete(shape); }, call_.shape);
  }

  std::size_t workspace_bytes() const { return workspace_bytes_; }

  Method emit(int suggestion) const {
    Method method{.library = call_};
    if (auto* product = std::get_if<driver::GemmShape>(&method.library->shape))
      product->suggestion = suggestion;
    if (call_.steps_before != 0) method.steps.push_back(round_a());
    if (unfinished_) method.steps.push_back(epilogue_step(*gemm_, *unfinished_));
    return method;
  }

 private:
  DType weights() const { return gemm_->weights; }
  Precision precision() const { return gemm_->rounded ? Precision::tf32 : Precision::full; }
  bool only_adds() const {
    return gemm_->epilogue.activation == Epilogue::Activation::none &&
           !is_half(gemm_->mirrors.result);
  }

  void complete(driver::GemmShape& shape) {
    const Epilogue& epilogue = gemm_->epilogue;
    shape.precision = precision();
    shape.factors = weights();
    if (!only_adds() || weights() == DType::f16) {
      unfinished_ = Sums{.may_overflow = weights() == DType::f16};
      return;
    }
    shape.bias = epilogue.bias;
    shape.addend = epilogue.residual;
  }

  void complete(driver::ConvolutionShape& shape) {
    const Epilogue& epilogue = gemm_->epilogue;
    shape.precision = precision();
    shape.dtype = weights();
    if (is_half(weights())) {
      call_.result = reserve_workspace(workspace_bytes_, 2 * gemm_->sizes.m * gemm_->sizes.n);
      unfinished_ = Sums{call_.result, 1, weights(), weights() == DType::f16};
    } else if (epilogue.bias && only_adds()) {
      shape.bias = true;
      shape.addend = epilogue.residual;
    } else if (epilogue != Epilogue() || !only_adds()) {
      unfinished_ = Sums();
    }
  }

  Step round_a() const {
    const auto cast = ElementwiseProblem::dense_copy(dense_a_, DType::f32, weights());
    Step step = make_kernel(cast, gemm_->target)->steps.front();
    for (BufferArgument& buffer : step.buffers) {
      if (buffer.access != Access::in) buffer.operand = call_.a;
    }
    return step;
  }

  std::shared_ptr<const Gemm> gemm_;
  LibraryCall call_;
  Index dense_a_;
  std::optional<Sums> unfinished_;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace

void offer_library(EmittedKernel& kernel, const std::shared_ptr<const Gemm>& gemm,
                   const LibraryForm& form) {
  const bool narrow = is_half(gemm->weights);
  const bool may_round_a = form.dense_a != 0 && gemm->target.tensor_cores && gemm->rounded;
  if (!suits_library(*gemm) || (narrow && !may_round_a)) return;
  const auto plan = std::make_shared<const LibraryPlan>(gemm, form);
  kernel.workspace_bytes = std::max(kernel.workspace_bytes, plan->workspace_bytes());

  // Without tuning, cuBLASLt's first kernel is taken unless A has to be rounded for it.
  const bool multiplies = std::holds_alternative<driver::GemmShape>(form.shape);
  kernel.tuning.key += multiplies ? " cuBLASLt" : " cuDNN";
  std::vector<Candidate>& candidates = kernel.tuning.candidates;
  auto place =
      candidates.begin() + (multiplies && !narrow ? 0 : std::min<Index>(std::ssize(candidates), 1));
  for (int suggestion = 0; suggestion < (multiplies ? library_suggestions : 1); ++suggestion) {
    std::string name = fmt::format("library {}", gemm->name);
    if (suggestion > 0) name += fmt::format(" {}", suggestion + 1);
    place = 1 + candidates.insert(place, {std::move(name), [=] { return plan->emit(suggestion); },
                                          false, narrow && !multiplies});
  }
}

}  // namespace headrace::kernels::gpu
